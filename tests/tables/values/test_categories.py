from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.tables.values.categories import factorise, recode, utf8_buffers

texts = st.lists(st.none() | st.text("aB\0é\uffff😀", max_size=3), max_size=12)


def array(values):
    return pa.array(values, pa.large_string())


@given(texts)
def test_codes_point_into_a_vocabulary_sorted_by_code_point(values):
    codes, vocabulary = factorise(array(values))
    words = vocabulary.to_pylist()
    assert words == sorted(set(values) - {None})
    assert [None if code < 0 else words[code] for code in codes] == values


@given(texts, st.integers(0, 3))
def test_the_buffers_of_a_slice_hold_only_its_text(values, start):
    content, offsets = utf8_buffers(array(values)[start:])
    found = [content[one:other].tobytes().decode() for one, other in pairwise(offsets)]
    assert found == [value or "" for value in values[start:]]
    assert (offsets[0], offsets[-1]) == (0, len(content))


@pytest.mark.parametrize(
    ("vocabulary", "values", "codes"),
    [
        (["a", "b"], ["b", "B", None], [1, np.nan, np.nan]),
        (["3", "4"], ["4.0", "04"], [1, np.nan]),
        (["1.0", "1.5"], ["1", "1.5"], [0, 1]),
        (["False", "True"], ["true", "FALSE"], [1, 0]),
        (["1", "1.0"], ["1.0", "1", "2"], [1, 0, np.nan]),
        (["a", "e\u0301"], ["\xe9"], [1]),
        ([], ["a"], [np.nan]),
    ],
)
def test_recoding_sees_through_what_a_file_format_does_to_a_value(vocabulary, values, codes):
    np.testing.assert_array_equal(recode(array(values), array(vocabulary)), codes)

"""Every dataset id and every split follows from these hashes, so their values are pinned."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.exact import hashing

pytestmark = pytest.mark.exactness
words = st.integers(0, 2**64 - 1)
ROWS = np.arange(100_000, dtype=np.uint64)


def u64(*values):
    return np.array(values, np.uint64)


def splitmix64(state):
    state = (state + 0x9E3779B97F4A7C15) % 2**64
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
    return state ^ state >> 31


def text_words(texts):
    content = np.frombuffer(b"".join(texts), np.uint8).copy()
    return hashing.text_words(content, np.cumsum([0, *map(len, texts)])).tolist()


def test_known_values():
    assert hashing.absorb(u64(0), u64(0)).tolist() == [0xE220A8397B1DCDAF]
    assert text_words([b"", b"a", "more than eight é".encode()]) == [
        0xE220A8397B1DCDAF,
        0x5E025F9ADE9EAF3E,
        0xED217D1CDD153CC8,
    ]
    assert hashing.draw(u64(0, 1), hashing.SPLIT, 7).tolist() == [
        0xF7A96FA7E40E81B5,
        0xF234186BC19530C2,
    ]
    numbers = np.array([1, -2, np.nan], np.float32)
    assert hashing.number_words(numbers).tolist() == [0x3F800000, 0xC0000000, 0x7FC00000]
    assert (hashing.SPLIT, hashing.BINS, hashing.SUBSAMPLE) == (1, 2, 3)


@given(words, words)
def test_absorbing_is_splitmix64(state, word):
    assert hashing.absorb(u64(state), u64(word)).tolist() == [splitmix64(state ^ word)]


def test_absorbing_needs_a_word_for_each_state():
    with pytest.raises(ValueError, match="cannot absorb"):
        hashing.absorb(u64(1, 2), u64(1))


@given(st.lists(st.binary(max_size=20), max_size=5))
def test_text_is_hashed_as_its_length_and_then_its_words(texts):
    def reference(text):
        state = splitmix64(len(text))
        for at in range(0, len(text), 8):
            state = splitmix64(state ^ int.from_bytes(text[at : at + 8], "little"))
        return state

    assert text_words(texts) == list(map(reference, texts))


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.8, 1])
def test_a_draw_takes_its_share_even_of_consecutive_identities(share):
    taken = hashing.below(hashing.draw(ROWS, hashing.SUBSAMPLE, 0, 0), share)
    assert taken.mean() == pytest.approx(share, abs=4 * (share * (1 - share) / ROWS.size) ** 0.5)


@pytest.mark.parametrize("stream", [(2, 0, 1), (3, 1, 0), (3, 0, 2), (3, -1, 1), (3, 0)])
def test_streams_are_independent(stream):
    one, other = (hashing.below(hashing.draw(ROWS, *s), 0.5) for s in ((3, 0, 1), stream))
    assert (one == other).mean() == pytest.approx(0.5, abs=0.01)

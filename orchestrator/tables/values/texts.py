"""Cheap looks at a column of text, which spare most columns a pass of a pattern over each cell."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.exact.arrays import I64, Mask

HEAD = 64
"""How many cells are tried before all are."""
_ONES = bytes.maketrans(b"23456789", b"11111111")


def _bounds(text: pa.Array) -> I64:
    """Return where each cell's bytes start, and the end. The type is `large_string`."""
    if not len(text):
        return np.zeros(1, np.int64)
    return np.frombuffer(text.buffers()[1], np.int64, len(text) + 1, 8 * text.offset)


def _highest_byte(text: pa.Array) -> int:
    """It may be a null's."""
    content, bounds = text.buffers()[2], _bounds(text)
    return int(np.frombuffer(content or b"", np.uint8)[bounds[0] : bounds[-1]].max(initial=0))


def is_ascii(text: pa.Array) -> bool:
    return _highest_byte(text) < 128


def has_letters(text: pa.Array) -> bool:
    """Tell whether some character may be a letter."""
    return _highest_byte(text) >= ord("A")


def shapes(text: pa.Array) -> pa.Array:
    """Return the text with 1 for each digit but 0."""
    valid, offsets, content = text.buffers()
    buffers = [valid, offsets, pa.py_buffer(content.to_pybytes().translate(_ONES))]
    return pa.Array.from_buffers(text.type, len(text), buffers, offset=text.offset)


def are_empty(text: pa.Array) -> Mask:
    """Tell which cells are null or have no character."""
    bounds = _bounds(text)
    empty: Mask = bounds[1:] == bounds[:-1]
    return empty | text.is_null().to_numpy(zero_copy_only=False) if text.null_count else empty


def replaced(text: pa.Array, pattern: str, replacement: str) -> pa.Array:
    """Replace a pattern that most columns lack. Looking for it is many times faster."""
    is_there = pc.match_substring_regex(text, pattern).true_count
    return pc.replace_substring_regex(text, pattern, replacement) if is_there else text


def cast_to_first(text: pa.Array, types: Iterable[pa.DataType]) -> pa.Array | None:
    """Cast to the first of the types that takes every cell, if any does."""
    for type in types:
        with suppress(pa.ArrowInvalid):
            if len(text) > HEAD:  # a cast goes on past a cell that fails, slowly
                text[:HEAD].cast(type)
            return text.cast(type)
    return None


def distinct_cells(array: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return the distinct cells, null too, and each row's place among them.

    They are in the order in which they first occur, or else in that of their dictionary.
    """
    if not pa.types.is_dictionary(array.type):
        encoded = array.dictionary_encode("encode")
        return encoded.dictionary, encoded.indices
    null, codes = len(array.dictionary), array.indices.cast(pa.int32())
    codes = codes.fill_null(null) if codes.null_count else codes
    used = np.flatnonzero(np.bincount(codes.to_numpy(), minlength=1))
    if used.size and used[-1] >= used.size:
        places = np.zeros(null + 1, np.int32)
        places[used] = np.arange(used.size)
        codes = pa.array(places).take(codes)
    entries = pa.array(used, mask=used == null)
    return pa.DictionaryArray.from_arrays(entries, array.dictionary), codes

"""Categories are identified by their text. Codes are only positions in a sorted vocabulary."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.errors import quoted
from orchestrator.exact.arrays import F32, I32, I64, U8
from orchestrator.tables.values.cells import without_point_zero
from orchestrator.tables.values.texts import distinct_cells


def factorise(text: pa.Array) -> tuple[I32, pa.Array]:
    """Return codes, with -1 for missing, and the vocabulary sorted by code point."""
    distinct, places = distinct_cells(text)
    distinct = distinct.cast(pa.large_string())
    vocabulary = pc.unique(distinct).drop_null().sort()
    return pc.index_in(distinct, vocabulary).fill_null(-1).take(places).to_numpy(), vocabulary


def recode(text: pa.Array, vocabulary: pa.Array) -> F32:
    """Return each text's position in `vocabulary`, or NaN where it is missing or unseen."""
    if pa.types.is_dictionary(text.type):
        codes = pa.array(recode(text.dictionary, vocabulary)).take(text.indices)
        return np.asarray(codes.to_numpy(zero_copy_only=False))
    codes = pc.index_in(text, vocabulary)
    if codes.null_count > text.null_count:
        codes = pc.coalesce(codes, pc.index_in(respelled(text), respelled(vocabulary)))
    return np.asarray(codes.to_numpy(zero_copy_only=False), np.float32)


def respelled(text: pa.Array) -> pa.Array:
    """Return one spelling for 3.0 and 3, for True and true, and for both forms of é.

    A model that was trained under pyarrow 25 or earlier holds é as two code points.
    """
    text = pc.utf8_normalize(text, "NFC")
    lower = pc.utf8_lower(text)
    truth = pc.is_in(lower, pa.array(["true", "false"]))
    return pc.if_else(truth, lower, without_point_zero(text))


def utf8_buffers(text: pa.Array) -> tuple[U8, I64]:
    """Return the bytes of all strings, and the n + 1 offsets between them. Missing is empty."""
    filled = text.cast(pa.large_binary()).fill_null(b"")
    if not len(filled):
        return np.zeros(0, np.uint8), np.zeros(1, np.int64)
    _, offsets, content = filled.buffers()
    bounds = np.frombuffer(offsets, np.int64)[filled.offset : filled.offset + len(filled) + 1]
    return np.frombuffer(content or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def unseen_notice(name: str, rows: int) -> str:
    return (
        f"Column {quoted(name)}: {rows:,} row(s) have a category that training did not see. "
        "It counts as missing."
    )

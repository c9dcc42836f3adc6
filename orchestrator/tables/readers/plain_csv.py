"""Parsing delimited text that keeps to RFC 4180, many blocks at a time.

Quotes that only enclose whole cells come in pairs, so their count tells where a row ends.
"""

import re
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.tables.readers.layout import SEPARATORS, blanked
from orchestrator.tables.readers.parts import BATCH_CELLS, MAX_LINE
from orchestrator.tables.readers.threads import in_threads

_FIRST_ROW = re.compile(r'\n*(?:[^"\n]+|"[^"]*")*')
_QUOTE, _NEWLINE, _SPACE = b'"\n '
_WIDE = 512
"""Each column of a batch has a cost of its own, so tables wider than this get larger batches."""


class Irregular(Exception):
    """The text is broken, or takes liberties."""


def blocks_of_rows(lines: Iterable[str]) -> Iterator[str]:
    """Join lines into the text of one batch each, which ends outside quotes."""
    held: list[str] = []
    size, wanted = 0, 0
    for text in lines:
        wanted = wanted or BATCH_CELLS * min(max(map(text.count, SEPARATORS)) // _WIDE + 1, 4)
        held.append(text)
        size += len(text)
        if size > wanted:
            block = "".join(held)
            end = _last_row_end(block)
            held, size = [block[end:]], len(block) - end
            if size > MAX_LINE:
                raise Irregular
            if end:
                yield block[:end]
    if size:
        yield "".join(held)


def _last_row_end(text: str) -> int:
    end, quotes = len(text), text.count('"') if '"' in text else 0
    while quotes % 2:
        start = text.rfind("\n", 0, text.rfind('"', 0, end)) + 1
        end, quotes = start, quotes - text.count('"', start, end)
    return end


def width_of(text: str, separator: str) -> int:
    first = _FIRST_ROW.match(text)
    return re.sub('"[^"]*"', "", first[0] if first else "").count(separator) + 1


def tables(
    blocks: Iterable[str], separator: str, width: int, threads: int, trims: bool
) -> Iterator[pa.Table]:
    """Yield each block's cells."""
    if separator not in set(SEPARATORS) or width < 2:  # in one column, empty lines are rows
        raise Irregular
    return in_threads(partial(_parse, separator, width, trims), blocks, threads)


def _parse(separator: str, width: int, trims: bool, text: str) -> pa.Table:
    from pyarrow import csv  # a Predictor does not need it

    if text.startswith("\ufeff"):  # Arrow would drop it
        raise Irregular
    content = text.encode()
    may_be_padded = _check(content, separator)
    if may_be_padded:
        content = blanked(text).encode()
    names = list(map(str, range(width)))
    at_once = max(width * 2**12, 2**18)  # Arrow is fastest on what fits in the CPU's cache
    try:
        table = csv.read_csv(
            pa.BufferReader(content),
            csv.ReadOptions(use_threads=False, block_size=at_once, column_names=names),
            csv.ParseOptions(delimiter=separator, newlines_in_values=b'"' in content),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        ).combine_chunks()
    except pa.ArrowInvalid:
        raise Irregular from None
    return trimmed(table) if may_be_padded and trims else table


def _check(content: bytes, separator: str) -> bool:
    """Refuse stray quotes and very long rows. Return whether any cell may hold white space."""
    codes = np.frombuffer(content, np.int8)  # what is not ASCII is negative
    ends = np.flatnonzero(codes == _NEWLINE)
    if b'"' in content:
        quotes = np.flatnonzero(codes == _QUOTE)
        outside = np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])
        beside = codes.take(outside, mode="clip")
        fit = (beside == ord(separator)) | (beside == _NEWLINE) | (beside == _QUOTE)
        if len(quotes) % 2 or not fit.all():
            raise Irregular
        ends = ends[quotes.searchsorted(ends) % 2 == 0]
    if np.diff(ends, prepend=0, append=len(codes)).max() > MAX_LINE // 2:
        raise Irregular
    return bool(np.count_nonzero(codes <= _SPACE) > len(ends))


def trimmed(table: pa.Table) -> pa.Table:
    columns = [c if c.null_count == len(c) else pc.utf8_trim_whitespace(c) for c in table.columns]
    return pa.table(columns, table.column_names)

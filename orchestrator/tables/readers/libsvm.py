"""Reading libsvm text: `label [qid:Q] index:value ...`, with query sizes perhaps in a .query file.

Its columns are `label`, `qid` if there are queries, and the sparse features. Index i is feature fi.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_matrix

from orchestrator.errors import InputError, quoted
from orchestrator.exact.arrays import I64, Array, Mask
from orchestrator.records.schema import MAX_SPARSE_FEATURES
from orchestrator.records.workflow import Reading
from orchestrator.tables.readers.parts import Batch, Part
from orchestrator.tables.values import sparse
from orchestrator.tables.values.cells import mask_of

LABEL, QUERY = "label", "qid"
_BLOCK_BYTES = 2**23
_NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity|nan))"
_ENTRY = rf"\d{{1,18}}:{_NUMBER}"
_LINE = rf"^{_NUMBER}(\s+qid:\d+)?(\s+{_ENTRY})*$"


def batches(part: Part, reading: Reading, *unused: object) -> Iterator[Batch]:
    ends, row, inline = _query_ends(part, reading), 0, None
    for numbers, lines in _blocks(part, reading):
        words = _split(part, numbers, lines)
        queried = mask_of(pc.match_substring(lines, "qid:"))
        inline = bool(queried[0]) if inline is None else inline
        if (queried != inline).any():
            line = numbers[(queried != inline).argmax()]
            raise InputError(f"{part.name}, line {line}: some lines have a qid, and some do not.")
        table = sparse.table_of(_matrix(part, numbers, pc.list_slice(words, 1 + inline)))
        table = table.append_column(LABEL, _floats(pc.list_element(words, 0)))
        if inline:
            queries = pc.utf8_slice_codeunits(pc.list_element(words, 1), len("qid:"))
            table = table.append_column(QUERY, queries)
        elif ends is not None:
            ordinals = np.searchsorted(ends, np.arange(row, row + len(lines)), "right")
            # The queries of two files are never the same query.
            prefix = f"{part.number}-" if part.number else ""
            queries = pa.array([f"{prefix}{n}" for n in ordinals.tolist()])
            table = table.append_column(QUERY, queries)
        yield Batch(part, table, row)
        row += len(lines)
    if ends is not None and not inline and ends.max(initial=0) != row:
        assert part.companion is not None
        counted = f"{part.companion.name} counts {ends.max(initial=0):,} rows"
        raise InputError(f"{counted}, but {part.name} has {row:,}.")


def _blocks(part: Part, reading: Reading) -> Iterator[tuple[I64, pa.Array]]:
    """Yield blocks of lines with their line numbers, without comments and empty lines."""
    first, size = 1, 0
    block: list[str] = []

    def cleaned() -> Iterator[tuple[I64, pa.Array]]:
        lines = pa.array([line.partition("#")[0].strip() for line in block], pa.large_string())
        filled = mask_of(pc.not_equal(lines, ""))
        if filled.any():
            yield first + np.flatnonzero(filled), lines.filter(filled)

    for line in part.lines(reading, r"\s*[-+.\d]\S*\s+\w+:\S"):
        block.append(line)
        size += len(line)
        if size > _BLOCK_BYTES:
            yield from cleaned()
            first, block, size = first + len(block), [], 0
    yield from cleaned()


def _split(part: Part, numbers: I64, lines: pa.Array) -> pa.Array:
    words = pc.ascii_split_whitespace(lines)
    bad = ~mask_of(pc.match_substring_regex(lines, _LINE))
    if bad.any():
        label, *others = words[int(bad.argmax())].as_py()
        rest = pa.array(others, pa.large_string())
        odd = rest.filter(pc.invert(pc.match_substring_regex(rest, rf"^({_ENTRY}|qid:\d+)$")))
        problem = f"{quoted(odd[0])} is not index:value" if len(odd) else "the qid is out of place"
        if not pc.match_substring_regex(label, f"^{_NUMBER}$").as_py():
            problem = f"{quoted(label)} is not a label"
        raise InputError(f"{part.name}, line {numbers[bad.argmax()]}: {problem}.")
    return words


def _floats(text: pa.Array) -> pa.Array:
    return pc.ascii_ltrim(text, "+").cast(pa.float64())


def _matrix(part: Part, numbers: I64, entries: pa.Array) -> csr_matrix:
    starts = np.r_[0, np.cumsum(pc.list_value_length(entries).to_numpy())]
    halves = pc.split_pattern(entries.flatten(), ":")
    indices: Array = pc.list_element(halves, 0).cast(pa.int64()).to_numpy()

    def line_of(bad: Mask) -> str:
        return f"{part.name}, line {numbers[np.searchsorted(starts, bad.argmax(), 'right') - 1]}"

    width = int(indices.max(initial=-1)) + 1
    sparse.check_width(width, line_of(indices >= MAX_SPARSE_FEATURES) if indices.size else "")
    values = _floats(pc.list_element(halves, 1)).to_numpy()
    matrix = csr_matrix((values, indices, starts), shape=(len(entries), width), copy=True)
    matrix.sort_indices()
    repeated = np.r_[False, matrix.indices[1:] == matrix.indices[:-1]][: indices.size]
    repeated[starts[starts < indices.size]] = False
    if repeated.any():
        raise InputError(f"{line_of(repeated)}: index {matrix.indices[repeated][0]} occurs twice.")
    return matrix


def _query_ends(part: Part, reading: Reading) -> I64 | None:
    if part.companion is None:
        return None
    sizes = []
    for number, line in enumerate(part.companion.lines(Reading(encoding=reading.encoding)), 1):
        size = line.strip()
        if size:
            if not (size.isascii() and size.isdigit() and len(size) < 15):
                place = f"{part.companion.name}, line {number}"
                raise InputError(f"{place}: {quoted(size)} is not a count of rows.")
            sizes.append(int(size))
    return np.cumsum(sizes, dtype=np.int64)

"""Rows that a GPU holds as bin numbers go down the trees as their values do."""

import numpy as np
import pytest
import xgboost

from orchestrator.exact import grid
from orchestrator.ingest.bins import edges_of
from orchestrator.model import boosters, gpu_routing, matrices
from orchestrator.model.forest import Forest
from orchestrator.model.gpu_routing import GpuRows, cell_type
from orchestrator.records.schema import Bins
from tests import host_gpu
from tests.marks import thorough
from tests.ptx import check_ptx

GPU = host_gpu.HostGpu()
ROWS = 3_000
MAX_BINS = {np.uint8: 255, np.uint16: 256, np.float32: 256}


def table():
    """Normal and subnormal numbers, a constant, a category and an empty column, with holes."""
    random = np.random.default_rng(0)
    columns = [random.normal(size=ROWS), random.integers(-3, 4, ROWS) * 1.5e-45, np.ones(ROWS)]
    columns += [random.integers(40, size=ROWS), np.full(ROWS, np.nan)]
    rows = np.stack(columns, axis=1).astype(np.float32)
    rows[random.random(rows.shape) < 0.1] = np.nan
    return rows


@pytest.mark.parametrize(
    ("bins", "cell"), [(256, np.uint8), (257, np.uint16), (2**16, np.uint16), (2**16 + 1, "f4")]
)
def test_a_cell_holds_the_highest_bin_number(bins, cell):
    assert np.dtype(cell_type(bins)) == cell


@pytest.mark.parametrize("cell", thorough(MAX_BINS, but=[np.uint8]))
def test_the_matrix_the_margins_and_the_sums_are_those_of_the_values(cell, monkeypatch):
    monkeypatch.setattr(gpu_routing, "_BLOCK_CELLS", 4_000)
    rows, max_bin, random = table(), MAX_BINS[cell], np.random.default_rng(1)
    edges = [edges_of(own, np.nanmin(own), np.nanmax(own), max_bin) for own in rows.T[:3]]
    words = [f"{code:02}" for code in range(40)]
    bins = Bins(edges=[*edges, [], []], categories=[[], [], [], words, []])
    held = GpuRows(GPU, rows.shape, cell, [*(own[:max_bin] for own in edges), range(40), []])
    for block in np.split(rows, [1, 700, 700]):
        held.add(block)
    matrix, plain = (matrices.binned(blocks, bins, max_bin, 1) for blocks in (held, [rows]))
    assert (matrix.get_data() != plain.get_data()).nnz == 0
    assert matrix.num_nonmissing() == plain.num_nonmissing()

    terms = np.asfortranarray(grid.snap(random.normal(size=(ROWS, 2)), 2.0**-12))
    booster = xgboost.Booster({"max_bin": max_bin, "max_depth": 9, "num_target": 2}, [matrix])
    booster.boost(matrix, 0, grad=terms, hess=np.ones_like(terms))
    (trees,) = Forest.of(booster).rounds
    assert set(trees[0].feature[trees[0].left >= 0].tolist()) == {0, 1, 2, 3}
    start = random.normal(size=(ROWS, 2)).astype(np.float32)
    expected = boosters.margins(booster, matrices.plain(rows, bins.categories, 1, start))
    before = GPU.to_device(start)
    after = held.with_leaves(before, [trees])
    assert GPU.to_host(after).tobytes() == expected.tobytes()
    assert GPU.to_host(before).tobytes() == start.tobytes()
    assert (held.fetch(after, np.array([5, 0, ROWS - 1])) == expected[[5, 0, -1]]).all()

    for output, tree in enumerate(trees):
        found = held.sums_by_leaf(tree, GPU.to_device(terms.T).T, np.array([2.0**-12, 2.0**-20]))
        wanted = np.bincount(tree.route(rows), terms[:, output], len(tree.left))
        assert found[:, 0].tolist() == wanted.tolist()

    ran = [source for source in host_gpu.sources if "leaf_of" in source or "places" in source]
    assert len(ran) >= 4
    for source in ran:
        check_ptx(source)

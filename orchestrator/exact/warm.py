"""Compiling the kernels, or loading them from numba's cache, ahead of their first use."""

import numpy as np

from orchestrator.exact import functions, grid, hashing, sums


def load_kernels() -> None:
    hashing.draw(hashing.text_words(np.zeros(1, np.uint8), np.arange(2)), hashing.SPLIT)
    sums.tally(functions.exp(functions.log(np.ones(1))))
    grid.count_exponents(np.ones(1, np.float32))

"""The same arithmetic on a GPU, with the CPU's bits.

`device.py` is all that calls CuPy, and `prelude.cuh` stands before each kernel.
`row_kernels.py` makes a kernel from a formula, whose sums and counts `totals.cuh` gathers.
"""

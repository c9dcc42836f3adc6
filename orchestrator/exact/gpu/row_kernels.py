"""Making one kernel out of a formula for one row, which is written as NumPy code for many."""

from collections.abc import Callable, Iterable
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from orchestrator.exact import sums
from orchestrator.exact.arrays import F64, I64
from orchestrator.exact.gpu.device import DeviceArray, Gpu
from orchestrator.exact.grid import EXPONENTS
from orchestrator.exact.interpreter import interpret
from orchestrator.exact.tracing import Printer, Traced, Value

_TYPES = {"float32": "float", "uint64": "unsigned long long", "bool": "bool"}


class Totals(NamedTuple):
    """What a kernel has gathered over the rows, in the order in which its formula asked."""

    tallies: I64
    exponents: I64
    largest: F64


class Gather:
    """Where a formula hands in its row's part of the `Totals`."""

    def __init__(self) -> None:
        self.tallies: list[list[Any]] = []
        self.exponents: list[list[Any]] = []
        self.largest: list[Any] = []

    def tally(self, terms: Any) -> None:
        """Add one or several terms to an exact sum of their own."""
        self.tallies.append(list(terms.flat) if isinstance(terms, np.ndarray) else [terms])

    def count_exponents(self, values: Iterable[Any]) -> None:
        """Count the exponents that these values have as float32."""
        self.exponents.append(list(values))


class _Kernel(NamedTuple):
    source: str
    tallies: int
    counts: int
    maxima: int


class RowKernels:
    """Runs formulas over rows. Each is traced once, so its arguments must keep their kinds."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._kernels: dict[str, _Kernel] = {}

    def run(self, formula: Callable[..., None], rows: int, **arguments: Any) -> Totals:
        """Call `formula(gather, **arguments)` for each row, and wait for the totals.

        It sees a device array, which must start with the rows, as one row of that array, and may
        assign to it. It sees the host's floats, uint64s and small arrays of floats whole.
        """
        if formula.__qualname__ not in self._kernels:
            self._kernels[formula.__qualname__] = _traced(formula, arguments)
        kernel = self._kernels[formula.__qualname__]
        ends = np.cumsum([kernel.tallies * sums.TALLY, kernel.counts * EXPONENTS, kernel.maxima])
        results = self._gpu.zeros(int(ends[-1]), np.int64)
        passed = [part for value in arguments.values() for part in _passed(value)]
        self._gpu.run(kernel.source, rows, rows, results, *passed)
        digits, counts, largest = np.split(self._gpu.to_host(results), ends[:-1])
        tallies = sums.carried(digits.reshape(-1, sums.TALLY))
        return Totals(tallies, counts.reshape(-1, EXPONENTS), largest.view(np.float64))


def _passed(value: Any) -> list[DeviceArray | int | float]:
    """Return an argument as the parameters that `_Symbols.of` declares for it."""
    if value is None:
        return []
    if isinstance(value, np.uint64):
        return [int(value.view(np.int64))]
    if isinstance(value, float | np.ndarray):
        return list(np.ravel(value).tolist())
    if value.ndim == 1:
        return [value]
    rows, columns = value.shape
    return [value, columns, 1] if value.flags.c_contiguous else [value.T, 1, rows]


class _Symbols:
    """A kernel's parameters, and the cells of its arrays that belong to one row."""

    def __init__(self) -> None:
        self.parameters = ["long long rows", "long long* results"]
        self._cells: list[tuple[Traced, int, str, Value]] = []

    def _parameter(self, kind: str, name: str) -> str:
        self.parameters.append(f"{kind} {name}")
        return name

    def of(self, name: str, value: Any) -> Any:
        if value is None:
            return None
        if isinstance(value, np.uint64):
            return Value("(unsigned long long)" + self._parameter("long long", name))
        if isinstance(value, float):
            return Value(self._parameter("double", name))
        if isinstance(value, np.ndarray):
            numbers = [self.of(f"{name}_{at}", 0.0) for at in range(value.size)]
            return np.array(numbers, object).reshape(value.shape).view(Traced)
        self._parameter(_TYPES[value.dtype.name] + "*", name)
        cells = [f"{name}[row]"]
        if value.ndim > 1:
            down, across = (self._parameter("long long", f"{name}_{way}") for way in ("y", "x"))
            cells = [f"{name}[row * {down} + {at} * {across}]" for at in range(value.shape[1])]
        loads = [Value(f"widen({cell})" if value.dtype == np.float32 else cell) for cell in cells]
        row = np.array(loads, object).reshape(1, *value.shape[1:]).view(Traced)
        self._cells += [(row, at, cell, loads[at]) for at, cell in enumerate(cells)]
        return row

    def stores(self, printer: Printer) -> list[str]:
        """Return a line for each cell to which the formula has assigned."""
        return [
            f"store(&{cell}, {printer.name(row.flat[at])});"
            for row, at, cell, loaded in self._cells
            if row.flat[at] is not loaded
        ]


def _traced(formula: Callable[..., None], arguments: dict[str, Any]) -> _Kernel:
    symbols, gather, printer = _Symbols(), Gather(), Printer()
    formula(gather, **{name: symbols.of(name, value) for name, value in arguments.items()})
    effects = symbols.stores(printer)
    for call, groups in (("tally", gather.tallies), ("count", gather.exponents)):
        for at, values in enumerate(groups):
            effects += [f"totals.{call}({at}, {printer.name(value)});" for value in values]
    effects += [f"totals.raise({at}, {printer.name(x)});" for at, x in enumerate(gather.largest)]
    sizes = len(gather.tallies), len(gather.exponents), len(gather.largest)
    lines = [
        _totals_in_c(),
        f"KERNEL({', '.join(symbols.parameters)}) {{",
        f"Totals<{', '.join(map(str, sizes))}> totals(results);",
        "EACH(row, rows) {",
        *printer.lines(),
        *effects,
        "}",
        "totals.finish();",
        "}",
    ]
    return _Kernel("\n".join(lines), *sizes)


@cache
def _totals_in_c() -> str:
    printer = Printer()
    digit, *parts = map(printer.name, interpret(sums.digits_of, Value("word")))
    lines = [
        f"const int TALLY = {sums.TALLY}, EXPONENTS = {EXPONENTS};",
        "__device__ inline void add_digits(long long* digits, long long word) {",
        *printer.lines(),
        *(f"add(digits + {digit} + {at}, {part});" for at, part in enumerate(parts)),
        "}",
        resources.files(__package__).joinpath("totals.cuh").read_text(),
    ]
    return "\n".join(lines)

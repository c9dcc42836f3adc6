"""Printing NumPy code as C, by running it on one row of symbols.

Each operation becomes one line, in the order and with the operands that the CPU has, so a compiler
that fuses nothing gives the CPU's bits. An operation that is not listed here raises.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

_IN_C: dict[np.ufunc, str] = {
    np.add: "{} + {}",
    np.subtract: "{} - {}",
    np.multiply: "{} * {}",
    np.divide: "(double){} / {}",
    np.negative: "-{}",
    np.square: "{0} * {0}",
    np.absolute: "fabs((double){})",
    np.sqrt: "sqrt((double){})",
    np.rint: "rint((double){})",
    np.spacing: "float_spacing({})",  # it is asked only of float32 margins
    np.maximum: "{0} > {1} || {0} != {0} ? {0} : {1}",
    np.minimum: "{0} < {1} || {0} != {0} ? {0} : {1}",
    np.less: "{} < {}",
    np.less_equal: "{} <= {}",
    np.greater: "{} > {}",
    np.equal: "{} == {}",
    np.not_equal: "{} != {}",
    np.logical_and: "{} && {}",
    np.logical_or: "{} || {}",
    np.logical_not: "!{}",
    np.bitwise_and: "{} & {}",
    np.bitwise_or: "{} | {}",
    np.bitwise_xor: "{} ^ {}",
    np.left_shift: "(long long)((unsigned long long){} << {})",
    np.right_shift: "{} >> {}",
}


class Value(NDArrayOperatorsMixin):
    """A number that only the kernel will know: a C expression of other values and of constants."""

    def __init__(self, template: str, *operands: Any) -> None:
        self.template, self.operands = template, operands

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _ufunc(ufunc, method, inputs, options)

    def __bool__(self) -> bool:
        raise TypeError("traced code cannot branch on a row's value")

    def view(self, kind: Callable[..., Any]) -> "Value":
        names = {"int64": "__double_as_longlong", "float64": "__longlong_as_double"}
        return Value(names[kind.__name__] + "({})", self)


class Traced(np.ndarray[Any, Any]):
    """An array of values. All that are not integers or booleans are float64."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, named: Any) -> Any:
        if function in _FUNCTIONS:
            return _FUNCTIONS[function](*arguments, **named)
        result = super().__array_function__(function, types, arguments, named)
        return result.view(Traced) if isinstance(result, np.ndarray) else result

    def astype(self, dtype: Any, *_: Any, **__: Any) -> Any:
        if dtype != np.float64:
            raise TypeError("traced code computes in float64")
        return _each(float64, self)

    def argmax(self, axis: Any = None, *_: Any, **__: Any) -> Any:
        """Return the place of the first NaN, or else of the first largest value."""
        first, *others = np.moveaxis(self, axis, 0)
        largest, place = first, np.zeros_like(first)
        for at, values in enumerate(others, 1):
            wins = (values > largest) | ((values != values) & (largest == largest))
            largest, place = np.where(wins, values, largest), np.where(wins, at, place)
        return place


def float64(value: Any) -> Value:
    return Value("(double){}", value)


def int64(value: Any) -> Value:
    return Value("(long long){}", value)


def choose(test: Any, chosen: Any, other: Any) -> Any:
    """Return `chosen if test else other`, of single values or of tuples of them."""
    if not isinstance(test, Value):
        return chosen if test else other
    if isinstance(chosen, tuple):
        return tuple(choose(test, *pair) for pair in zip(chosen, other, strict=True))
    return Value("{} ? {} : {}", test, chosen, other)


def suspects(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the rows in which `mask` may have a true value. A traced row always may."""
    if isinstance(mask, Traced):
        return np.arange(len(mask))
    return np.flatnonzero(mask.any(axis=1) if mask.ndim > 1 else mask)


def _each(function: Callable[..., Any], *operands: Any) -> Any:
    if not any(isinstance(operand, np.ndarray) for operand in operands):
        return function(*operands)
    arrays = [np.asarray(operand, object) for operand in operands]
    return np.frompyfunc(function, len(arrays), 1)(*arrays).view(Traced)


def _ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if ufunc not in _IN_C or method != "__call__" or options:
        return NotImplemented
    return _each(partial(Value, _IN_C[ufunc]), *inputs)


def _sort(values: Traced, axis: int) -> Any:
    """Sort by Batcher's merge exchange, whose comparisons do not depend on the values."""
    items = list(np.moveaxis(values, axis, 0))
    sizes = [2**power for power in reversed(range((len(items) - 1).bit_length()))]
    for size in sizes:
        for gap, side in [(size, 0), *((wider - size, size) for wider in sizes if wider > size)]:
            for at in range(len(items) - gap):
                if at & size == side:
                    pair = items[at], items[at + gap]
                    items[at], items[at + gap] = np.minimum(*pair), np.maximum(*pair)
    return np.stack(items, axis)


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: partial(_each, choose),
    np.clip: lambda values, low, high: np.minimum(np.maximum(values, low), high),
    np.sort: _sort,
    np.array: np.stack,  # it comes here only with `like`, to join arrays
}


class Printer:
    """The lines of C that compute some values. Equal expressions are computed once."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._printed: dict[int, tuple[str, Value]] = {}

    def name(self, value: Any) -> str:
        """Return a constant's literal, or a value's variable, after adding the lines it needs."""
        if not isinstance(value, Value):
            return _literal(value)
        waiting = [value]
        while id(value) not in self._printed:  # a sum over many classes is too deep to recurse
            top = waiting[-1]
            values = [operand for operand in top.operands if isinstance(operand, Value)]
            missing = [operand for operand in values if id(operand) not in self._printed]
            if missing:
                waiting.append(missing[0])
            else:
                expression = top.template.format(*map(self.name, top.operands))
                name = self._names.setdefault(expression, f"v{len(self._names)}")
                self._printed[id(top)] = name, waiting.pop()
        return self._printed[id(value)][0]

    def lines(self) -> list[str]:
        return [f"auto {name} = {expression};" for expression, name in self._names.items()]


def _literal(constant: Any) -> str:
    if isinstance(constant, np.uint64):
        return f"{constant}ULL"
    if isinstance(constant, int | np.integer | np.bool_):
        return f"({int(constant)}LL)"
    if math.isfinite(constant):
        return f"({float(constant).hex()})"
    return f"__longlong_as_double({np.float64(constant).view(np.int64)}LL)"

"""Sums with no rounding until the very end, so the order of the terms cannot matter.

A tally is a fixed-point number wide enough for every float64, in base-2^32 digits held in int64.
Tallies of different rows, threads or ranks combine by integer addition.
"""

import math

import numpy as np

from orchestrator.exact.arrays import F64, I64, Allreduce, Array, flat
from orchestrator.exact.kernels import inlined, kernel

_DIGITS = 68
TALLY = _DIGITS + 1
"""The length of a tally. Its last entry counts the terms that were not finite."""
_LOW = 2**32 - 1
_UNIT = 2**1074
_RUN = 1024
_MAGNITUDE = 2**63 - 1


@kernel
def _condensed(terms: F64) -> F64:
    """Return far fewer terms with the same exact sum, using vector instructions.

    Adding a large number and taking it away again cuts a term in two at a chosen bit, without
    error. The upper parts of a run of terms are whole multiples of that bit, and add as integers.
    """
    out, size = np.empty(terms.size + 4), 0
    for start in range(0, terms.size, _RUN):
        run = terms[start : start + _RUN]
        bits, largest = run.view(np.int64), 0
        for at in range(run.size):
            largest = max(largest, bits[at] & _MAGNITUDE)
        exponent, left = max(largest >> 52, 200), 1
        if exponent < 2000:
            upper_bits = np.int64((exponent + 3) << 52 | 1 << 51)
            lower_bits = np.int64(upper_bits - (50 << 52))
            upper, lower = upper_bits.view(np.float64), lower_bits.view(np.float64)
            high, low, left = 0, 0, 0
            for at in range(run.size):
                first = run[at] + upper
                rest = run[at] - (first - upper)
                second = rest + lower
                high += int(np.float64(first).view(np.int64) - upper_bits)
                low += int(np.float64(second).view(np.int64) - lower_bits)
                left |= rest != second - lower
            for steps, unit in ((high, upper / (1.5 * 2**52)), (low, lower / (1.5 * 2**52))):
                if not left:
                    out[size], out[size + 1] = (steps >> 32 << 32) * unit, (steps & _LOW) * unit
                    size += 2
        if left:  # the run spans over 100 bits, or is not finite
            for at in range(run.size):  # assigning to a slice takes seconds to compile
                out[size + at] = run[at]
            size += run.size
    return out[:size]


@inlined
def digits_of(word: int) -> tuple[int, int, int, int]:
    """Return the first digit that a finite float with these bits reaches, and its three parts."""
    exponent = (word >> 52) & 2047
    mantissa = (word & (2**52 - 1)) | ((exponent > 0) << 52)
    position = max(exponent - 1, 0)
    digit, shift = position >> 5, position & 31
    low, high = (mantissa & _LOW) << shift, (mantissa >> 32) << shift
    sign = (word >> 63) | 1
    return digit, sign * (low & _LOW), sign * ((low >> 32) + (high & _LOW)), sign * (high >> 32)


@kernel
def _carry(digits: I64) -> None:
    for digit in range(_DIGITS - 1):
        digits[digit + 1] += digits[digit] >> 32
        digits[digit] &= _LOW


@kernel
def _add_digits(bits: I64) -> I64:
    digits = np.zeros(TALLY, np.int64)
    for start in range(0, bits.size, 2**28):
        for word in bits[start : start + 2**28]:
            if (word >> 52) & 2047 == 2047:
                digits[_DIGITS] += 1
                continue
            digit, low, middle, high = digits_of(word)
            digits[digit] += low
            digits[digit + 1] += middle
            digits[digit + 2] += high
        _carry(digits)
    return digits


@kernel
def _tally(terms: F64) -> I64:
    return _add_digits(_condensed(terms).view(np.int64))


def tally(terms: Array) -> I64:
    """Return the exact sum of `terms`. Up to 2^30 tallies can be added together."""
    return _tally(flat(terms, np.float64))


def carried(tallies: I64) -> I64:
    """Return a list of tallies with their carries made, so that equal sums have equal digits."""
    result = tallies.copy()
    for digits in result:
        _carry(digits)
    return result


def value(digits: I64) -> float:
    """Round a tally correctly to a float. Return NaN if a term was not finite."""
    if digits[_DIGITS]:
        return math.nan
    whole: int = sum(digit << 32 * at for at, digit in enumerate(digits.tolist()) if digit)
    try:
        return whole / _UNIT  # Python rounds the quotient of two integers correctly
    except OverflowError:
        return math.inf if whole > 0 else -math.inf


def totals(terms: list[F64], allreduce: Allreduce) -> list[float]:
    """Return the exact sum of each array over all ranks, rounded once."""
    return [value(digits) for digits in allreduce(np.stack([tally(array) for array in terms]))]


def totals_by(groups: Array, count: int, terms: list[F64], allreduce: Allreduce) -> F64:
    """Return each array's sum in each of `count` groups over all ranks, as arrays by groups.

    A term is first rounded to 2^-51 of its array's total size, after which no sum rounds. An array
    with a term that is not finite gives NaN.
    """
    sizes = totals([np.abs(array) for array in terms], allreduce)
    by_group = np.full((len(terms), count), np.nan)
    for at, (array, size) in enumerate(zip(terms, sizes, strict=True)):
        if math.isfinite(size):
            step = math.ldexp(1.0, max(math.frexp(size)[1] - 52, -1000))
            by_group[at] = np.bincount(groups, np.rint(array / step) * step, count)
    return allreduce(by_group)

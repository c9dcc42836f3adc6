"""Measuring and shortening names, so that different names still look different."""

from collections import Counter
from collections.abc import Sequence
from unicodedata import east_asian_width

from orchestrator.display.text import printable


def width(text: str) -> float:
    """Estimate the width of a text in ems, generously, since the viewer chooses the font."""
    return sum(
        1.0 if c in "mwMW@%…" or east_asian_width(c) in "WF" else 0.74 if c.isupper() else 0.6
        for c in text
    )


def _start(text: str, ems: float) -> str:
    """Return as much of the start of `text` as fits, and at least one character."""
    used = 0.0
    for at, character in enumerate(text):
        used += width(character)
        if at and used > ems:
            return text[:at]
    return text


def _end(text: str, ems: float) -> str:
    return _start(text[::-1], ems)[::-1]


def _in_common(a: str, b: str) -> int:
    """Count the characters that two texts start with alike."""
    shortest = min(len(a), len(b))
    return next((at for at in range(shortest) if a[at] != b[at]), shortest)


def wrapped(text: str, ems: float) -> list[str]:
    """Break a text into lines, after a space or an underscore where there is one."""
    lines = []
    while (line := _start(text, ems)) != text:
        gap = max(line.rfind(" "), line.rfind("_")) + 1
        lines.append(line[:gap] if gap > len(line) // 2 else line)
        text = text[len(lines[-1]) :]
    return [*lines, text]


def told_apart(names: Sequence[str], ems: float) -> list[str]:
    """Shorten names to about `ems`. Each keeps its two ends, or else the part that tells it apart.

    Names that would still be equal are numbered.
    """
    whole = list(map(printable, names))
    half = (ems - 1) / 2
    short = [n if width(n) <= ems else f"{_start(n, half)}…{_end(n, half)}" for n in whole]
    for label in [label for label, times in Counter(short).items() if times > 1]:
        alike = [at for at, each in enumerate(short) if each == label and each != whole[at]]
        for at in alike:
            name = whole[at]
            shared = (_in_common(name, whole[other]) for other in alike if other != at)
            differs = max(shared, default=0)
            part = _end(name[:differs], half / 3) + _start(name[differs:], half - 1)
            short[at] = f"{_start(name, half * 2 / 3)}…{part}…"
    times = Counter(short)
    return [f"{label} #{at}" if times[label] > 1 else label for at, label in enumerate(short, 1)]

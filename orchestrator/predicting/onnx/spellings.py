"""The spellings that Unicode counts as one text. ONNX cannot normalise, so it must know all."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import islice, takewhile
from unicodedata import combining, normalize

import numpy as np

_MOST_FOR_A_LETTER = 1_000
"""A letter has more spellings than this only if it carries some seven marks."""


@cache
def _composites() -> dict[str, list[str]]:
    """Return the characters that decompose, by the first of their parts."""
    found = defaultdict(list)
    for character in map(chr, range(sys.maxunicode + 1)):
        parts = normalize("NFD", character)
        if parts != character:
            found[parts[0]].append(character)
    return dict(found)


@cache
def _followers() -> frozenset[str]:
    """Return the characters that are a later part of some composite, as Korean vowels are."""
    composites = (each for some in _composites().values() for each in some)
    return frozenset(part for each in composites for part in normalize("NFD", each)[1:])


def by_letter(word: str) -> list[tuple[str, ...]]:
    """Return the spellings of each letter with its marks. Any choice of one of each is `word`."""
    if word.isascii() and not re.search("[K;`]", word):  # only these have twins, as the kelvin sign
        return [(word,)]
    letters: list[str] = []
    for part in normalize("NFD", word):
        if letters and (combining(part) or part in _followers()):
            letters[-1] += part
        else:
            letters.append(part)
    return list(map(_of_letter, letters))


@lru_cache(2**16)
def _of_letter(parts: str) -> tuple[str, ...]:
    others = islice(_equivalents(parts), _MOST_FOR_A_LETTER) if len(parts) < 32 else ()
    return tuple(dict.fromkeys([normalize("NFC", parts), parts, *others]))


def _equivalents(parts: str) -> Iterator[str]:
    """Yield every text whose decomposition is `parts`."""
    if not parts:
        yield ""
        return
    for first in dict.fromkeys([parts[0], *takewhile(combining, parts)]):
        for character in (first, *_composites().get(first, ())):
            rest = parts
            for part in normalize("NFD", character):
                rest = rest.replace(part, "", 1)
            if normalize("NFD", character + rest) == parts:
                yield from (character + tail for tail in _equivalents(rest))


def pattern(letters: list[tuple[str, ...]]) -> str:
    """Return a regular expression, in RE2's syntax, for each choice of these letters."""

    def escaped(text: str) -> str:
        return "".join(each if each.isalnum() else rf"\x{{{ord(each):x}}}" for each in text)

    return "".join(f"(?:{'|'.join(map(escaped, letter))})" for letter in letters)


def misspelled(word: str, random: np.random.Generator) -> str:
    """Write some characters of `word` in another way. This checks `by_letter`, so cannot use it."""
    written = []
    for character in word:
        parts = normalize("NFD", character)
        ways = [c for c in _composites().get(parts[0], ()) if normalize("NFD", c) == parts]
        for at in range(1, len(parts)):
            ways.append(normalize("NFC", parts[:at] + parts[at + 1 :]) + parts[at])
        ways += character, parts
        written.append(ways[random.integers(len(ways))])
    return "".join(written)

"""64-bit hashes for row keys, and the random choices of rows and columns that follow from them."""

import hashlib
from collections.abc import Sequence

import numpy as np

from orchestrator.exact.arrays import F32, I64, U8, U64, Mask, flat
from orchestrator.exact.functions import log
from orchestrator.exact.kernels import kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)

# Each use of a row's identity gets its own stream, so the uses are independent of each other.
SPLIT, BINS, SUBSAMPLE, PAIRS, REVIEW = 1, 2, 3, 4, 5


@kernel
def absorb_word(state: np.uint64, word: np.uint64) -> np.uint64:
    """Fold a word into the state, and apply SplitMix64's output function."""
    mixed = (state ^ word) + _GOLDEN
    mixed = (mixed ^ (mixed >> np.uint64(30))) * _FIRST
    mixed = (mixed ^ (mixed >> np.uint64(27))) * _SECOND
    return mixed ^ (mixed >> np.uint64(31))


@kernel
def _absorb_each(states: U64, words: U64) -> U64:
    out = np.empty_like(states)
    for at in range(states.size):
        out[at] = absorb_word(states[at], words[at])
    return out


def absorb(states: U64, words: U64) -> U64:
    """Return each hash state with its word folded in."""
    if states.shape != words.shape:  # a kernel checks no bounds
        raise ValueError(f"{states.shape} states cannot absorb {words.shape} words")
    return _absorb_each(flat(states, np.uint64), flat(words, np.uint64))


def number_words(values: F32) -> U64:
    return values.view(np.uint32).astype(np.uint64)


@kernel
def text_words(content: U8, offsets: I64) -> U64:
    """Hash each UTF-8 string: its length, then its bytes in little-endian words."""
    out = np.empty(offsets.size - 1, np.uint64)
    for at in range(out.size):
        start, stop = offsets[at], offsets[at + 1]
        state = absorb_word(np.uint64(0), np.uint64(stop - start))
        for first in range(start, stop, 8):
            word = np.uint64(0)
            for byte in range(min(8, stop - first)):
                word |= np.uint64(content[first + byte]) << np.uint64(8 * byte)
            state = absorb_word(state, word)
        out[at] = state
    return out


def salt(*stream: int) -> np.uint64:
    state = np.zeros(1, np.uint64)
    for part in stream:
        state = absorb(state, np.array([part % 2**64], np.uint64))
    return np.uint64(state[0])


def draw(identities: U64, *stream: int) -> U64:
    """Return a uniform random word for each row. `stream` is the purpose, then a seed and so on."""
    return absorb(identities, np.full(identities.size, salt(*stream)))


def limit(share: float) -> np.uint64:
    """Return the word below which lies a `share` of all words. It must be less than 1."""
    return np.uint64(int(share * 2.0**64))


def below(words: U64, share: float) -> Mask:
    """Return which of the uniform `words` fall in the lowest `share` of their range."""
    if share >= 1:
        return np.ones(words.size, np.bool_)
    return words < limit(share)


def keyed_columns(
    seed: int, round: int, features: int, share: float, weights: Sequence[float] | None = None
) -> I64:
    """Return the features, ascending, that all trees of a round may use.

    A keyed hash draws them, so they are alike under every XGBoost and C++ library.
    There are as many as XGBoost draws for `colsample_bytree=share`. Each feature gets 8 bytes of
    one SHAKE-256 stream, as a uniform number u, and those with the least -log(u) / weight win.
    """
    count = max(int(np.float32(share) * np.float32(features)), 1)
    stream = hashlib.shake_256(f"columns {seed} {round}".encode()).digest(8 * features)
    uniform = ((np.frombuffer(stream, "<u8") >> np.uint64(12)) + 0.5) * 2.0**-52
    with np.errstate(divide="ignore", over="ignore"):
        waits = -log(uniform) / np.asarray(1.0 if weights is None else weights)
    return np.sort(np.argsort(waits, kind="stable")[:count]).astype(np.int64)

"""Telling the file of an XGBoost model from a manifest, without loading XGBoost."""

import re
from contextlib import suppress

import fsspec

_START = re.compile(rb'\s*\{(\s*"|[iUIlL]\0*\x07)learner')
"""How a model begins, in JSON or in UBJSON."""


def read_model_file(location: str) -> bytes | None:
    """Return the file's content if it is an XGBoost model, and None for anything else."""
    with suppress(OSError, ValueError, ImportError), fsspec.open(location, expand=False) as file:
        if _START.match(start := file.read(64)):
            return bytes(start + file.read())
    return None

"""Telling the file of an XGBoost model from a manifest, without loading XGBoost."""

import re

import fsspec

from orchestrator.errors import StoreError, first_line, is_outage
from orchestrator.records.locations import public, without_secrets

_START = re.compile(rb'\s*\{(\s*"|[iUIlL]\0*\x07)learner')
"""How a model begins, in JSON or in UBJSON."""


def read_model_file(location: str) -> bytes | None:
    """Return the file's content if it is an XGBoost model, and None for anything else."""
    try:
        with fsspec.open(location, expand=False) as file:
            if _START.match(start := file.read(64)):
                return bytes(start + file.read())
    except Exception as error:  # every file system has its own errors
        if is_outage(error):
            cause = without_secrets(first_line(error))
            raise StoreError(f"Cannot read {public(location)}: {cause}.") from None
    return None

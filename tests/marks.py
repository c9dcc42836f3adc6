"""Marking some of a test's cases."""

import pytest


def thorough(cases, *, but=()):
    """Leave all `cases` but a few out of a plain `make test`."""
    return [
        case if case in but else pytest.param(case, marks=pytest.mark.thorough) for case in cases
    ]

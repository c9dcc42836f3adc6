"""How a run's features and scores were distributed in training, which `drift` compares with."""

from typing import Annotated

from pydantic import Field

from orchestrator.records.base import Record

Counts = list[Annotated[int, Field(ge=0, le=2**40)]]


class Distribution(Record):
    """The rows in each bucket of a feature or a score."""

    position: Annotated[int, Field(ge=0)]
    """That of the feature, or of the model's output."""
    cuts: list[float] | None = None
    """For numbers, where each bucket but the first starts."""
    codes: Counts | None = None
    """For categories, the model's codes of those with a bucket of their own. The other known ones
    follow in one bucket, and then those that training did not see."""
    counts: Counts
    """The last bucket of a feature holds its missing values."""
    held_out: Counts | None = None
    """The counts to expect of new rows from the same source, where those would differ: they have
    some new categories, and the model is less sure of them."""
    design_effect: Annotated[int, Field(ge=1, le=2**40)] | None = None
    """How many rows tell as much as one independent row, where a group's rows are alike."""


class Reference(Record):
    """The distributions in the training rows, or in a keyed sample of many."""

    rows: Annotated[int, Field(ge=1, le=2**40)]
    """How many rows the features were counted in. The scores are of a few thousand of those."""
    features: list[Distribution]
    scores: list[Distribution]

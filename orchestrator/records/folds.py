"""How rows are divided into folds, for `cv` and for the trials of a search."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import NamedTuple

from orchestrator.errors import InputError, quoted
from orchestrator.records.workflow import MAX_FOLDS, Split, Workflow

_SPAN = re.compile(r"(\d{1,6}) ?(second|minute|hour|day|week|month|year)s?")


class Gap(NamedTuple):
    """How far before a forward fold its training rows end."""

    amount: int | float
    unit: str | None = None

    def __str__(self) -> str:
        return f"{self.amount} {self.unit}(s)" if self.unit else str(self.amount)

    @classmethod
    def parse(cls, given: object) -> "Gap":
        text = str(given).strip().lower()
        if span := _SPAN.fullmatch(text):
            return cls(int(span[1]), span[2])
        with suppress(ValueError):
            amount = float(text)
            if 0 <= amount < 2**63:
                return cls(int(amount) if amount.is_integer() else amount)
        raise InputError(
            f"gap is {quoted(given)}, but it should be a number from 0, or a span such as "
            '"90 days", in seconds, minutes, hours, days, weeks, months or years.'
        )


@dataclass(frozen=True)
class Folds:
    """The arguments of `cv`, which are also keys of `search`."""

    count: int
    forward: str | None = None
    gap: float | str | None = None
    by: str | None = None
    seed: int | None = None
    stratified: bool | None = None

    def settled(self, workflow: Workflow) -> "Folds":
        """Check the options. Those that are not given follow the workflow's split."""
        if not isinstance(self.count, Integral) or not 2 <= self.count <= MAX_FOLDS:
            raise InputError(f"folds is {self.count}, but it should be from 2 to {MAX_FOLDS}.")
        split = _replaceable_split(workflow)
        is_drawn = (self.by, self.seed, self.stratified) != (None, None, None)
        if self.forward and is_drawn:
            raise InputError(
                "Forward folds are not drawn, so by, seed and stratified do not apply."
            )
        forward = self.forward if self.forward or is_drawn else split.column
        if self.gap is not None:
            Gap.parse(self.gap)
            if not forward:
                raise InputError("gap goes with forward folds. Name their column with forward.")
        return replace(
            self,
            count=int(self.count),
            forward=forward,
            by=self.by or split.by,
            seed=split.seed if self.seed is None else self.seed,
            stratified=split.stratified if self.stratified is None else self.stratified,
        )


def _replaceable_split(workflow: Workflow) -> Split:
    """Return the workflow's split, unless it says something that the folds would ignore."""
    if workflow.validation and not workflow.split:
        raise InputError(
            "validation is a table, which cv would ignore: the folds take its place. List it "
            "under holdouts to score each fold on it, or leave it out (--set validation=null)."
        )
    split = workflow.split or Split()
    if split.until is not None:
        condition = json.dumps([split.column, "<", split.until], ensure_ascii=False)
        raise InputError(
            "validation.until leaves rows out, and cv would ignore it: the folds take the split's "
            f"place. Remove it (--set validation.until=null), and add {condition} to data.filter."
        )
    if split.train_through is not None:
        raise InputError(
            "validation.train_through leaves rows out, and cv would ignore it: the folds take the "
            "split's place. Remove it (--set validation.train_through=null), and give them a gap."
        )
    return split

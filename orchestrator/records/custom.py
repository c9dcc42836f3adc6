"""Records of a user's own objective or metric. They hold its name and hash, never its code."""

from typing import Annotated, Literal, Self

from pydantic import StringConstraints, model_validator

from orchestrator.records.base import Digest, Record

ImportPath = Annotated[str, StringConstraints(pattern=r"^[\w.]+:[\w.<>]+$", max_length=500)]
"""A function's name in the form `module:function`."""

PREFIX = "custom_"
"""It starts the name of a user's metric, so that none is mistaken for one of XGBoost's."""

CodeRole = Literal["objective", "metric"]
ROLES: tuple[CodeRole, ...] = ("objective", "metric")


class NamedCode(Record):
    """A workflow's `custom` section."""

    objective: ImportPath | None = None
    metric: ImportPath | None = None
    maximize: bool | None = None
    per_query: list[CodeRole] | None = None
    """The functions that take one query's rows at a time, besides any that are marked so."""

    @model_validator(mode="after")
    def _maximizes_a_metric(self) -> Self:
        if self.maximize and not self.metric:
            raise ValueError("maximize goes with a metric of your own")
        return self

    @model_validator(mode="after")
    def _names_its_functions(self) -> Self:
        for role in self.per_query or ():
            if not getattr(self, role):
                raise ValueError(f"per_query lists the {role}, but there is none of your own")
        return self


class Function(Record):
    path: ImportPath
    sha256: Digest
    """The hash of its source, and of the user's functions and values that it refers to."""
    per_query: bool | None = None
    """Whether it is called with one query's rows at a time."""


class Custom(Record):
    objective: Function | None = None
    metric: Function | None = None
    maximize: bool | None = None

    @property
    def metric_name(self) -> str | None:
        if self.metric is None:
            return None
        return PREFIX + self.metric.path.replace(":", ".").rpartition(".")[2]

    @property
    def per_query(self) -> list[CodeRole]:
        """The roles of the functions that take one query's rows at a time."""
        return [role for role in ROLES if getattr(self, role) and getattr(self, role).per_query]

    @property
    def named(self) -> NamedCode:
        objective, metric = (each and each.path for each in (self.objective, self.metric))
        return NamedCode(
            objective=objective,
            metric=metric,
            maximize=self.maximize,
            per_query=self.per_query or None,
        )

"""Records of a user's own objective or metric. They hold its name and hash, never its code."""

from typing import Annotated, Self

from pydantic import StringConstraints, model_validator

from orchestrator.records.base import Digest, Record

ImportPath = Annotated[str, StringConstraints(pattern=r"^[\w.]+:[\w.<>]+$", max_length=500)]
"""A function's name in the form `module:function`."""

PREFIX = "custom_"
"""It starts the name of a user's metric, so that none is mistaken for one of XGBoost's."""


class NamedCode(Record):
    """A workflow's `custom` section."""

    objective: ImportPath | None = None
    metric: ImportPath | None = None
    maximize: bool | None = None

    @model_validator(mode="after")
    def _maximizes_a_metric(self) -> Self:
        if self.maximize and not self.metric:
            raise ValueError("maximize goes with a metric of your own")
        return self


class Function(Record):
    path: ImportPath
    sha256: Digest
    """The hash of its source, and of the user's functions and values that it refers to."""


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
    def named(self) -> NamedCode:
        objective, metric = (each and each.path for each in (self.objective, self.metric))
        return NamedCode(objective=objective, metric=metric, maximize=self.maximize)

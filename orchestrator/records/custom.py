"""A user's own objective or metric: named and hashed here, and never held."""

from typing import Annotated, Self

from pydantic import StringConstraints, model_validator

from orchestrator.records.base import Digest, Record

ImportPath = Annotated[str, StringConstraints(pattern=r"^[\w.]+:[\w.<>]+$", max_length=500)]
"""`module:function`."""

PREFIX = "custom_"
"""Of such a metric's name, so that it can be taken for none of XGBoost's."""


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
    """Of its source, and of the functions and values of the user's that it refers to."""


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

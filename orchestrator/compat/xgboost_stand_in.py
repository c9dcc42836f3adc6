"""A booster for an objective that the installed XGBoost lacks, or must not see.

Trees do not depend on the objective's name: it only decides how `base_score` becomes a margin, and
a margin a prediction. So XGBoost is given a squared error model of the margins, and the booster
does those two steps itself. What it saves names the real objective.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn, Self

from xgboost import Booster, DMatrix
from xgboost.core import XGBoostError

from orchestrator.compat import model_formats
from orchestrator.compat.model_document import LEVEL_SECTIONS, document_of, is_text, to_ubjson
from orchestrator.compat.xgboost_versions import LACKED_OBJECTIVES, PLAIN_OBJECTIVE, lack_of
from orchestrator.exact.links import predict_from, start_margins

_OWN_SETTINGS = ("objective", "base_score", "eval_metric", *LEVEL_SECTIONS)
_NOT_VALUES = ("output_margin", "pred_leaf", "pred_contribs", "pred_interactions")


def names_a_lacked_objective(content: bytes) -> bool:
    """Tell whether a model file has an objective that the installed XGBoost lacks."""
    if not any(name.encode() in content for name in LACKED_OBJECTIVES):
        return False
    return document_of(content)["learner"]["objective"]["name"] in LACKED_OBJECTIVES


class StandInBooster(Booster):
    """A booster that predicts and saves as one with the real objective would."""

    _objective: dict[str, Any]
    """The real objective, as a model file spells it."""
    _base_score: str

    @classmethod
    def of_settings(cls, settings: Mapping[str, Any], starts: list[float], matrix: DMatrix) -> Self:
        """Return a new booster for `engine_params`. `starts` are the margins of its intercept."""
        booster = cls(dict(settings), [matrix])
        booster._base_score = settings["base_score"]
        booster._objective = {"name": settings["objective"]} | {
            section: {name: settings[name]}
            for name, section in LEVEL_SECTIONS.items()
            if name in settings
        }
        plain = {"objective": PLAIN_OBJECTIVE, "num_target": len(starts)}
        Booster.set_param(booster, plain | {"base_score": json.dumps(starts)})
        return booster

    def _like(self, other: Booster) -> Self:
        other.__class__ = type(self)
        assert isinstance(other, type(self))
        other._objective, other._base_score = self._objective, self._base_score
        return other

    def __getitem__(self, rounds: Any) -> Self:
        return self._like(super().__getitem__(rounds))

    def __deepcopy__(self, memo: Any) -> Self:
        return self._like(super().__deepcopy__(memo))

    def set_param(self, params: Any, value: Any = None) -> None:
        """Set parameters, except for those of the objective, which are fixed."""
        given = {params: value} if isinstance(params, str) else params
        pairs = given.items() if isinstance(given, Mapping) else given
        super().set_param([pair for pair in pairs if pair[0] not in _OWN_SETTINGS])

    def load_model(self, fname: Any, starts: list[float] | None = None) -> None:
        """Load a model. Unless XGBoost lacks its objective, give the margins of its intercept."""
        content = bytes(fname) if isinstance(fname, bytearray) else Path(fname).read_bytes()
        document = document_of(content)
        learner = document["learner"]
        model = learner["learner_model_param"]
        self._objective, self._base_score = learner["objective"], model["base_score"]
        starts = starts or start_margins(self._objective["name"], json.loads(self._base_score))
        model["base_score"] = json.dumps(starts)
        learner["objective"] = model_formats.PLAIN_OBJECTIVE_SECTION
        as_text = is_text(content)
        plain = json.dumps(document).encode() if as_text else to_ubjson(document)
        super().load_model(bytearray(plain))

    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        plain = bytes(super().save_raw(raw_format))
        return bytearray(model_formats.with_objective(plain, self._objective, self._base_score))

    def save_model(self, fname: Any) -> None:
        path = Path(os.path.expanduser(fname))
        try:
            path.write_bytes(self.save_raw("json" if path.suffix == ".json" else "ubj"))
        except OSError as error:
            raise XGBoostError(error.strerror) from None

    def save_config(self) -> str:
        config = json.loads(super().save_config())
        learner = config["learner"]
        learner["objective"] = self._objective
        learner["learner_train_param"]["objective"] = self._objective["name"]
        learner["learner_model_param"]["base_score"] = self._base_score
        return json.dumps(config)

    def predict(self, data: DMatrix, **options: Any) -> Any:
        raw = super().predict(data, **options)
        if any(map(options.get, _NOT_VALUES)):
            return raw
        return predict_from(self._objective["name"], raw)

    def inplace_predict(self, data: Any, **options: Any) -> Any:
        raw = super().inplace_predict(data, **options)
        if options.get("predict_type") == "margin":
            return raw
        return predict_from(self._objective["name"], raw)

    def update(self, *arguments: Any, **options: Any) -> NoReturn:
        raise lack_of(self._objective["name"], "Training by XGBoost itself")

    def eval_set(self, *arguments: Any, **options: Any) -> NoReturn:
        raise lack_of(self._objective["name"], "Evaluating by XGBoost itself")

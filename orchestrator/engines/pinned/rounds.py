"""The rounds of the pinned engine, in which XGBoost computes the gradients and the metrics."""

from collections.abc import Mapping
from typing import Any

from xgboost import Booster, DMatrix

from orchestrator.compat.xgboost_booster import SEED_STRIDE, reseed_column_sampler, with_no_trees
from orchestrator.engines.column_weights import weigh_columns
from orchestrator.model import boosters, grafting, model_file
from orchestrator.model.forest import Forest
from orchestrator.model.margins import RunningMargins
from orchestrator.records.recipe import Recipe

QUERY_WEIGHTS = "label_lower_bound"
"""The field that carries the weights for ranking, as DaskDMatrix takes none beside `qid`."""


class StockRounds:
    """A replacement for `update` and `eval_set` of the booster that `xgboost.train` drives.

    `xgboost.train` counts a resumed run's rounds from 0 again, and 3.2 seeds its sampling by them.
    """

    def __init__(
        self, booster: Booster, recipe: Recipe, params: Mapping[str, Any], done: int
    ) -> None:
        self._booster, self._recipe, self._params, self._done = booster, recipe, params, done
        self._round = done - 1
        """The index of the latest round that was grown."""

    def update(self, rows: DMatrix, iteration: int, fobj: None) -> None:
        if iteration == 0:
            self._begin(rows)
        self._round = self._done + iteration
        weigh_columns(rows, self._recipe, self._round)
        self._grow(rows)

    def eval_set(self, sets: list[tuple[DMatrix, str]], iteration: int, *others: Any) -> str:
        for rows, name in sets:
            if iteration == 0 and name != "train":
                self._begin(rows)
        return Booster.eval_set(self._evaluator(sets), sets, iteration, *others)

    def latest(self) -> Forest:
        """Return the round that was grown last."""
        return Forest.of_round(self._booster, self._round)

    def model(self) -> Booster:
        """Return a booster with all the rounds."""
        return self._booster

    def _begin(self, rows: DMatrix) -> None:
        """Prepare a matrix for its first round."""
        if self._recipe.uses_queries and (weights := rows.get_float_info(QUERY_WEIGHTS)).size:
            rows.set_weight(weights[rows.get_uint_info("group_ptr")[:-1]])
        if self._done:
            self._catch_up(rows)

    def _catch_up(self, rows: DMatrix) -> None:
        """Add the rounds of the checkpoint to the margins of `rows`, as training added them."""
        if self._params["device"] == "cuda":
            RunningMargins(self._booster, rows, None, "cuda").after(self._done)

    def _grow(self, rows: DMatrix) -> None:
        reseed_column_sampler(self._booster, self._params)
        self._update(self._booster, rows)

    def _update(self, booster: Booster, rows: DMatrix) -> None:
        if self._recipe.eta_schedule:
            booster.set_param({"eta": self._recipe.eta_at(self._round)})
        Booster.update(booster, rows, self._round)

    def _evaluator(self, sets: list[tuple[DMatrix, str]]) -> Booster:
        return self._booster


class SeparateRounds(StockRounds):
    """Rounds that each grow in a new booster, with the earlier ones in the matrix's `base_margin`.

    For rows with offsets, XGBoost 3.5 would otherwise predict with every tree in every round.
    The trees and the metrics are those that one booster gives.
    """

    def __init__(
        self, booster: Booster, recipe: Recipe, params: Mapping[str, Any], done: int
    ) -> None:
        super().__init__(booster, recipe, params, done)
        self._parts = [model_file.to_bytes(booster[:done])] if done else []
        self._next: Booster | None = None

    def latest(self) -> Forest:
        return self._latest

    def model(self) -> Booster:
        parts = list(map(model_file.load, self._parts))
        whole = grafting.joined(parts, like=parts[0])
        self._parts = [model_file.to_bytes(whole)]
        return whole

    def _catch_up(self, rows: DMatrix) -> None:
        given = rows.get_base_margin()
        offset = given.reshape(rows.num_row(), -1) if given.size else None
        running = RunningMargins(self._booster, rows, offset, self._params["device"])
        rows.set_base_margin(running.after(self._done))

    def _new_booster(self, round: int, rows: DMatrix) -> Booster:
        if not round:  # it fits the intercept, which goes into the file although no row uses it
            return Booster(dict(self._params), [rows])
        seed = SEED_STRIDE * self._params["seed"] + round
        own = {"seed": seed, "seed_per_iteration": False}
        return with_no_trees({**self._params, **own}, rows)

    def _grow(self, rows: DMatrix) -> None:
        self._grown = self._next or self._new_booster(self._round, rows)
        self._update(self._grown, rows)
        self._latest = Forest.of(self._grown)
        self._parts.append(model_file.to_bytes(self._grown))

    def _evaluator(self, sets: list[tuple[DMatrix, str]]) -> Booster:
        for rows, _ in sets:
            rows.set_base_margin(boosters.margins(self._grown, rows))
        self._next = self._new_booster(self._round + 1, sets[0][0])
        return self._next

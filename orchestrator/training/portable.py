"""The portable engine: XGBoost grows the trees, from our bins and our exact gradients."""

from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from xgboost import Booster, DMatrix

from orchestrator.cluster.gang import Gang
from orchestrator.cluster.team import Abandoned, Team
from orchestrator.events import Notice
from orchestrator.exact.arrays import I64
from orchestrator.ingest.shares import Rows
from orchestrator.records.manifest import Repair
from orchestrator.training import boosters, guard
from orchestrator.training.assessor import Assessor
from orchestrator.training.guard import Attempt, Fault, Guard
from orchestrator.training.intercept import fit_base_score, offsets
from orchestrator.training.job import Job, Outcome
from orchestrator.training.ledger import Course, raw
from orchestrator.training.pairs import pairs_for
from orchestrator.trees import model_file
from orchestrator.trees.forest import Forest

_PROBE_ROWS = 512


def train_portable(gang: Gang, job: Job) -> Outcome:
    outcomes = gang.run(_train_rank, job)
    return Outcome(outcomes[0].trail, outcomes[0].model, [outcome.rows[0] for outcome in outcomes])


@dataclass(frozen=True)
class _Share:
    rows: dict[str, Rows]
    """By set, without their features."""
    matrices: dict[str, DMatrix]
    """By set. A rank may have no validation rows, and then has no such matrix."""
    probe: Rows
    """A few training rows with their features, to try saved models on."""
    probed: I64


def _load(job: Job, team: Team) -> _Share:
    blocks = []
    for block in job.sets["train"].share(team.rank, team.size, job.coding):
        if team.is_cancelled():
            raise Abandoned
        blocks.append(block)
    rows = {"train": Rows.join([block.without_features() for block in blocks])}
    max_bin = job.inputs.recipe.params["max_bin"]
    matrices = {"train": boosters.binned_matrix(blocks, job.bins, max_bin, team.threads)}
    probed = np.arange(0, len(rows["train"]), max(len(rows["train"]) // _PROBE_ROWS, 1))
    firsts = np.cumsum([0, *map(len, blocks)])
    probe = Rows.join(
        [
            block[probed[(probed >= first) & (probed < first + len(block))] - first]
            for block, first in zip(blocks, firsts, strict=False)
        ]
    )
    if "validation" in job.sets:
        blocks = list(job.sets["validation"].share(team.rank, team.size, job.coding))
        held = Rows.join(blocks or [probe[:0]])
        rows["validation"] = held.without_features()
        if blocks:
            categories = job.bins.categories
            matrices["validation"] = boosters.plain_matrix(held.features, categories, team.threads)
    return _Share(rows, matrices, probe, probed)


def _train_rank(job: Job, team: Team) -> Outcome:
    # Loading comes first: inside the collective, XGBoost would merge sketches across ranks.
    share = _load(job, team)
    with team.joined(), ThreadPoolExecutor(team.threads) as pool:
        return _Rank(job, team, share, pool).train()


class _Rank:
    """Every rank makes the same calls on its booster in the same order: some of them confer."""

    def __init__(self, job: Job, team: Team, share: _Share, pool: Executor) -> None:
        self._job, self._team, self._share = job, team, share
        self._recipe = recipe = job.inputs.recipe
        self._course = Course(job, team)
        self._assessors = {
            name: Assessor(
                rows,
                recipe.params,
                recipe.metrics,
                team,
                pool,
                training=name == "train",
                guarded=name == "train" and recipe.guard != "off",
            )
            for name, rows in share.rows.items()
        }
        self._guard = None if recipe.guard == "off" else Guard(job, team, self._assessors["train"])
        base_score = fit_base_score(share.rows["train"], recipe.params, team.add_up)
        self._start = boosters.start_margin(recipe.params, base_score)
        for name, matrix in share.matrices.items():
            rows = share.rows[name]
            if (offset := offsets(rows.base_margin, rows.exposure, self._start)) is not None:
                matrix.set_base_margin(offset)
        ours = {"base_score": base_score, "subsample": 1.0, "sampling_method": "uniform"}
        ours["max_cached_hist_node"] = boosters.cached_histograms(job.bins)
        self._params = boosters.engine_params(recipe.params | ours, team.threads, job.inputs.device)
        self._booster = self._rewound(model_file.load(job.resume.model) if job.resume else None)
        boosters.confirm_device(self._booster, job.inputs.device)
        # This also fills XGBoost's cache of margins, which boost() would restart at the intercept.
        self._now = self._assessors["train"].assess(self._margins("train"))

    def _rewound(self, booster: Booster | None) -> Booster:
        """`booster` without what lies past the recorded rounds."""
        if booster is None or not self._course.round:  # booster[:0] would be the whole model
            return Booster(self._params, [self._share.matrices["train"]])
        earlier = booster[: self._course.round]
        earlier.set_param({k: v for k, v in self._params.items() if k != "eval_metric"})
        return earlier

    def _margins(self, name: str) -> np.ndarray:
        if name not in self._share.matrices:
            return np.empty((0, len(self._start)), np.float32)
        return boosters.margins(self._booster, self._share.matrices[name])

    def train(self) -> Outcome:
        course = self._course
        try:
            while not course.is_over:
                if course.confer():
                    self._checkpoint()
                self._take_round()
            course.confer()
            self._checkpoint()
        except Fault as fault:
            course.failure = fault.failure
        keep = course.round and self._team.rank == 0
        model = raw(self._booster[: course.round]) if keep else None
        return Outcome(course.trail, model, [self._share.matrices["train"].num_row()])

    def _take_round(self) -> None:
        course, params, rows = self._course, self._recipe.params, self._assessors["train"]
        round, eta = course.round, params["eta"]
        pairs = pairs_for(round, self._now, rows, params, self._team.add_up)
        first_objection = None
        for retakes in range(guard.MAX_RETAKES + 1):
            boosters.reseed_column_sampler(self._booster, params)
            matrix = self._share.matrices["train"]
            self._booster.boost(matrix, round, grad=pairs.gradient, hess=pairs.hessian)
            forest = Forest.of_round(self._booster, round)
            digest, new = course.digest(forest), rows.assess(self._margins("train"))
            if self._guard is None:
                break
            guard.check_same_trees(round, digest, self._team)
            attempt = Attempt(round, eta, forest.rounds[0], pairs, self._now, new)
            if (objection := self._guard.objection(attempt)) is None:
                break
            first_objection = first_objection or (attempt.trees, objection)
            self._booster = self._rewound(self._booster)
            self._guard.check_margins(
                round, "the model before this round", self._margins("train"), self._now.margin
            )
            if self._recipe.guard == "stop" or retakes == guard.MAX_RETAKES:
                course.failure = guard.blow_up(self._job, round, *first_objection, retakes)
                return
            self._booster.set_param("eta", eta := eta / 2)
            course.confer()
        if first_objection:
            self._booster.set_param("eta", params["eta"])
            reason = first_objection[1]
            course.repairs.append(Repair(round=round, eta=eta, retakes=retakes, reason=reason))
            self._team.send(Notice(f"Repaired round {round} with eta={eta:g}: {reason}."))
        self._now = new
        metrics = {
            name: assessor.metrics(new if name == "train" else assessor.assess(self._margins(name)))
            for name, assessor in self._assessors.items()
        }
        course.record(forest, digest, metrics)

    def _checkpoint(self) -> None:
        if not self._course.round:
            return
        model = raw(self._booster)
        if self._guard:
            probe, categories = self._share.probe, self._job.bins.categories
            offset = offsets(probe.base_margin, probe.exposure, self._start)
            matrix = boosters.plain_matrix(probe.features, categories, 1, offset)
            self._guard.check_margins(
                self._course.round - 1,
                "the saved model",
                boosters.margins(model_file.load(model), matrix),
                self._now.margin[self._share.probed],
            )
        self._course.checkpoint(model)

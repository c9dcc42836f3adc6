"""The portable engine: XGBoost grows the trees, from our bins and our exact gradients."""

from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np
from xgboost import Booster

from orchestrator.cluster.gang import Gang
from orchestrator.cluster.team import Team
from orchestrator.events import Notice
from orchestrator.records.manifest import Repair
from orchestrator.training import boosters, guard, matrices
from orchestrator.training.assessor import Assessor
from orchestrator.training.guard import Attempt, Fault, Guard
from orchestrator.training.intercept import fit_base_score, offsets
from orchestrator.training.job import Job, Outcome
from orchestrator.training.ledger import Course, raw
from orchestrator.training.loading import Share, loaded
from orchestrator.training.margins import RunningMargins
from orchestrator.training.pairs import Pairs, Slopes
from orchestrator.trees import model_file
from orchestrator.trees.forest import Forest


def train_portable(gang: Gang, job: Job) -> Outcome:
    outcomes = gang.run(_train_rank, job)
    return Outcome(outcomes[0].trail, outcomes[0].model, [outcome.rows[0] for outcome in outcomes])


def _train_rank(job: Job, team: Team) -> Outcome:
    with loaded(job, team) as share, team.joined(), ThreadPoolExecutor(team.threads) as pool:
        return PortableRank(job, team, share, pool).train()


class PortableRank:
    """Every rank makes the same calls on its booster in the same order: some of them confer."""

    def __init__(self, job: Job, team: Team, share: Share, pool: Executor) -> None:
        self._job, self._team, self._share = job, team, share
        self._recipe = recipe = job.inputs.recipe
        self._course = Course(job, team)
        self._assessors = {
            name: Assessor(rows, recipe.params, recipe.metrics, team, pool, job.code)
            for name, rows in share.rows.items()
        }
        guarded = recipe.guard != "off"
        self._slopes = Slopes(self._assessors["train"], guarded=guarded)
        self._guard = Guard(job, team, self._slopes, share.stored) if guarded else None
        self._base_score = base_score = fit_base_score(
            share.rows["train"], recipe.params, team.add_up
        )
        self._start = boosters.start_margin(recipe.params, base_score)
        ours = {"base_score": base_score, "subsample": 1.0, "sampling_method": "uniform"}
        ours["max_cached_hist_node"] = boosters.cached_histograms(job.bins)
        self._params = boosters.engine_params(recipe.params | ours, team.threads, job.inputs.device)
        self._rewind(model_file.load(job.resume.model) if job.resume else None)
        boosters.confirm_device(self._booster, job.inputs.device)
        # This also fills XGBoost's cache of margins, which boost() would restart at the intercept.
        round = self._course.round
        self._now = self._slopes.draft(round, self._margins("train", round))

    def _rewind(self, booster: Booster | None) -> None:
        """Go on from `booster`, without what lies past the recorded rounds."""
        if booster is None or not self._course.round:  # booster[:0] would be the whole model
            self._booster = boosters.with_no_trees(self._params, self._share.matrices["train"])
        else:
            self._booster = self._configured(booster[: self._course.round])
        self._follow(self._booster)

    def _follow(self, booster: Booster) -> None:
        """Take each set's margins from `booster` from now on."""
        self._running = {}
        for name, matrix in self._share.matrices.items():
            rows = self._share.rows[name]
            offset = offsets(rows.base_margin, rows.exposure, self._start)
            self._running[name] = RunningMargins(booster, matrix, offset, self._job.inputs.device)

    def _configured(self, booster: Booster) -> Booster:
        booster.set_param({k: v for k, v in self._params.items() if k != "eval_metric"})
        return booster

    def _boost(self, booster: Booster, round: int, pairs: Pairs) -> None:
        boosters.reseed_column_sampler(booster, self._params)
        booster.boost(self._share.matrices["train"], round, grad=pairs.gradient, hess=pairs.hessian)

    def _margins(self, name: str, rounds: int) -> np.ndarray:
        if name not in self._share.matrices:
            return np.empty((0, len(self._start)), np.float32)
        return self._running[name].after(rounds)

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
        boosters.confirm_device(self._booster, self._job.inputs.device)
        keep = course.round and self._team.rank == 0
        model = raw(self._booster[: course.round]) if keep else None
        return Outcome(course.trail, model, [self._share.matrices["train"].num_row()])

    def _take_round(self) -> None:
        course, params, old = self._course, self._recipe.params, self._now
        round, eta = course.round, params["eta"]
        pairs = self._slopes.pairs(old, self._team.add_up)
        first_objection = None
        for retakes in range(guard.MAX_RETAKES + 1):
            self._boost(self._booster, round, pairs)
            forest = Forest.of_round(self._booster, round)
            digest = course.digest(forest)
            new = self._slopes.draft(round + 1, self._margins("train", round + 1), old)
            if self._guard is None:
                break
            attempt = Attempt(round, eta, forest.rounds[0], pairs, old, new, digest)
            if (objection := self._guard.objection(attempt)) is None:
                break
            first_objection = first_objection or (attempt.trees, objection)
            self._rewind(self._booster)
            before = self._margins("train", self._booster.num_boosted_rounds())
            self._guard.check_margins(
                round, "the model before this round", before, old.assessment.margin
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
        metrics = {"train": self._assessors["train"].metrics(new.assessment)}
        if held := self._assessors.get("validation"):
            margins = self._margins("validation", round + 1)
            metrics["validation"] = held.metrics(held.assess(margins))
        course.record(forest, digest, metrics)

    def _checkpoint(self) -> None:
        if not self._course.round:
            return
        model = raw(self._booster)
        if self._guard:
            probe, categories = self._share.probe, self._job.bins.categories
            offset = offsets(probe.base_margin, probe.exposure, self._start)
            matrix = matrices.plain(probe.features, categories, 1, offset)
            self._guard.check_margins(
                self._course.round - 1,
                "the saved model",
                boosters.margins(model_file.load(model), matrix),
                self._now.assessment.margin[self._share.probed],
            )
        self._course.checkpoint(model)

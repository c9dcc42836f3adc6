"""Fitting a run's calibration again from its model and its stored rows, with no training."""

from dataclasses import replace

from orchestrator.cluster.connect import connect
from orchestrator.cluster.placement import Placement
from orchestrator.events import Listener
from orchestrator.ingest.census import take_census
from orchestrator.ingest.shards import Coding
from orchestrator.ingest.splits import StoppingSplit
from orchestrator.model import model_file
from orchestrator.records.calibration import Calibration, Method
from orchestrator.records.manifest import Result
from orchestrator.records.recipe import sets_aside
from orchestrator.store.store import Store
from orchestrator.training.calibration import fit_calibration
from orchestrator.training.label_rules import scoring_rule
from orchestrator.training.scoring import scoring_of


def fitted_again(
    method: Method, result: Result, model: bytes, store: Store, listener: Listener
) -> Calibration:
    """Fit on the run's own held-out rows. One with `calibration_splits` has none."""
    inputs, recipe, classes = result.inputs, result.inputs.recipe, result.model.classes
    split = recipe.split
    if split and sets_aside(split):
        split = StoppingSplit(**split.plain())
    rule = scoring_rule(recipe.params, inputs.dataset.table_schema, classes)
    coding = Coding(model_file.categories_of(model_file.load(model)), classes)
    scoring = replace(scoring_of(result, model, coding), calibration=None)
    with connect(Placement(), listener, in_process=True) as cluster:
        census = take_census(cluster, store, inputs.validation or inputs.dataset, rule, split)
        return fit_calibration(cluster, method, [(scoring, census.validation or census.training)])

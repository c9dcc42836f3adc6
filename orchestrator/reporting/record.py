"""The sections on what the manifest records: training, lineage, recipe and environment."""

from orchestrator.display import plots, text
from orchestrator.display.assessment.calibration import before_and_after
from orchestrator.display.assessment.parts import amount
from orchestrator.display.markup import Html, charts_of, code, facts, figure, folded, table, tag
from orchestrator.display.text import count
from orchestrator.errors import listed
from orchestrator.records.environment import Environment
from orchestrator.records.manifest import Manifest, Parent
from orchestrator.records.parameters import DART, GENERAL, OF_OBJECTIVES
from orchestrator.reporting.evidence import CLAIMED, Evidence, claimed
from orchestrator.reviewing.findings import as_a_trial


def winner(evidence: Evidence) -> Html | None:
    """Name a search's winner, and say that the score which chose it flatters it."""
    if evidence.search is None:
        trial = as_a_trial(evidence.manifest)
        if trial is None:
            return None
        return tag("p", tag("strong", trial.headline), f" {trial.detail} ", CLAIMED)
    result = evidence.search.result
    won = result.trials[result.best]
    params = [f"{name}={_short(setting)}" for name, setting in won.params.items()]
    score = f"{result.search.metric} of {amount(won.value)}"
    folds = result.search.folds
    score = f"mean {score} over {folds} folds" if folds else f"validation {score}"
    this = " This is its last fold's model." if folds and not result.refit else ""
    is_checked = evidence.replayed and evidence.replayed.identical
    return tag(
        "p",
        tag("strong", f"Trial {result.best} won"),
        f" among {count(len(result.trials), 'trial')}, with {listed(params, 4)}. Its {score} ",
        tag("strong", "chose the winner, and so is optimistic."),
        this,
        None if is_checked else [" ", CLAIMED],
    )


def _short(setting: object) -> str:
    return f"{setting:.3g}" if isinstance(setting, float) else text.value(setting, 20)


def search(evidence: Evidence) -> object:
    if evidence.search is None:
        return None
    reading = "Each dot is a trial. Where the dots slope, that parameter mattered to the metric."
    trials = [plots.trials(evidence.search), tag("p.muted", reading)]
    return trials if evidence.replayed and evidence.replayed.identical else claimed(trials)


def calibration(evidence: Evidence) -> list[object] | None:
    result = evidence.manifest.result
    fitted, recipe = result.model.calibration, result.inputs.recipe
    if fitted is None:
        return None
    how = f"The calibration is {fitted.description}. "
    if recipe.calibration_splits:
        models = count(len(recipe.calibration_splits), "other model")
        how += f"They were scored by {models}, not trained on them. "
    else:
        how += f"It was fitted on the {recipe.stopping_set} rows, which flatters their figures. "
    how += "The figures in the other sections include it, but for the history and SHAP values."
    return [tag("p", how), evidence.assessment and before_and_after(evidence.assessment)]


def refit(evidence: Evidence) -> Html | None:
    source = evidence.manifest.provenance.refit
    if source is None:
        return None
    return tag("p", f"This model was refitted {source.description}. ", CLAIMED)


def recorded_metrics(evidence: Evidence) -> Html:
    """Build the table of the manifest's metrics, and mark those that nothing computed again."""
    unscored = evidence.manifest.result.metrics.keys() - evidence.scored - {*evidence.confirmed}
    return plots.metrics_table(evidence.manifest, dict.fromkeys(unscored, Html(f" {CLAIMED}")))


def training(evidence: Evidence) -> list[Html | None]:
    manifest = evidence.manifest
    gap = "After each round. A gap that widens between the sets is a sign of overfitting."
    leaves = "A sudden rise means that a round blew up. Repairs are marked."
    curves = plots.learning_curves(manifest)
    figures = [figure(curve, None if at else gap) for at, curve in enumerate(curves)]
    rounds = [charts_of(figures, figure(plots.leaf_sizes(manifest), leaves)), _incidents(manifest)]
    # The model holds no trees past its best round, so only a replay reaches those rounds.
    ends_at_best = len(manifest.result.history) == manifest.result.model.rounds
    reached = ends_at_best or (evidence.replayed and evidence.replayed.identical)
    # With no assessment, the recorded metrics are at the top of the page.
    metrics = recorded_metrics(evidence) if evidence.assessment else None
    return [metrics, *(rounds if reached and "train" in evidence.scored else [claimed(rounds)])]


def _incidents(manifest: Manifest) -> Html:
    result, provenance = manifest.result, manifest.provenance
    rows: list[tuple[int, object, str]] = [
        *((r.round, f"Repaired with eta={r.eta:g}", r.reason) for r in result.repairs),
        *((r.from_round, ["Restarted ", CLAIMED], r.reason) for r in provenance.restarts),
        *((at, "Flagged", "a leaf far outside the usual size") for at in result.flagged_rounds),
    ]
    if provenance.resumed_from is not None:
        cause = "an earlier command left a checkpoint"
        rows.append((provenance.resumed_from, ["Resumed ", CLAIMED], cause))
    if not rows:
        return tag("p.muted", "The manifest records no repair, flag or restart.")
    return table(["Round ", "Event", "Cause"], sorted(rows, key=lambda row: row[0]), 50)


def lineage(evidence: Evidence) -> list[Html | None]:
    result, provenance = evidence.manifest.result, evidence.manifest.provenance
    dataset = result.inputs.dataset
    files = text.sources_of(provenance)
    read = f"{sum(file.rows for file in files):,} rows in {count(len(files), 'source')}"
    stored = f"{dataset.rows:,} rows in {count(len(dataset.chunks), 'chunk')}"
    trained = count(len(result.history), "round")
    rounds = result.model.rounds + result.inputs.inherited_rounds
    steps = [
        _step("Sources", [read if files else "a dataset in the store", " ", CLAIMED]),
        _step("Dataset", stored, dataset.id),
        _step("Bins", count(len(dataset.table_schema.features), "feature"), result.bins),
        _step("Run", trained, result.run),
        _step("Model", count(rounds, "round"), result.model.digest),
    ]
    rows = [[f.set, f.description, f"{f.rows:,}", f.sha256 and code(f.sha256[:16])] for f in files]
    rows += [
        ["upstream", f.location, None, code(f.sha256[:16])] for f in text.upstream_of(provenance)
    ]
    git = provenance.git
    commit = git and [code(git.commit), ", with uncommitted changes" if git.dirty else None]
    people = text.who_ran(evidence.manifest, evidence.trainer)
    known = [
        *((name.capitalize(), who) for name, who in people),
        *text.filters_of(provenance),
        ("Refit of", provenance.refit and code(", ".join(provenance.refit.runs))),
        ("Store", provenance.store),
        ("Git commit", commit),
        *((f"Tag {key}", value) for key, value in provenance.tags.items()),
    ]
    sources = table(["Set", "Source", "Rows ", "SHA-256"], rows, 25) if rows else None
    return [tag("div.steps", steps), _parent(result.inputs.parent), claimed(sources, facts(known))]


def _step(title: str, detail: object, digest: str | None = None) -> Html:
    return tag("div.step", tag("strong", title), tag("span", detail), digest and code(digest[:12]))


def _parent(parent: Parent | None) -> Html | None:
    if parent is None:
        return None
    what = "an external model, whose file has the SHA-256 " if parent.external else "run "
    unknown = " Nothing is known of how that was trained." if parent.external else ""
    rounds = count(parent.rounds, "round")
    return tag("p", f"It continues the {rounds} of {what}", code(parent.run), f".{unknown}")


def columns(evidence: Evidence) -> Html:
    schema = evidence.manifest.result.inputs.dataset.table_schema
    whole = plots.columns_table(schema, evidence.manifest.provenance.types, Html(f" {CLAIMED}"))
    size = len(schema.columns)
    return whole if size <= 25 else folded(count(size, "column"), whole)


_DEFAULTS = {name: p.default for name, p in (GENERAL | DART | OF_OBJECTIVES).items()}


def recipe(evidence: Evidence) -> list[Html]:
    settings = evidence.manifest.result.inputs.recipe.plain()
    params = settings.pop("params")
    chosen = {name: value for name, value in params.items() if value != _DEFAULTS.get(name)}
    usual = [f"{name}={value}" for name, value in params.items() if name not in chosen]
    summary = f"{len(usual)} parameters at their defaults"
    return [
        facts((name, text.value(value)) for name, value in (chosen | settings).items()),
        folded(summary, tag("p", code(", ".join(usual)))),
    ]


def environment(evidence: Evidence) -> Html:
    provenance, blocks = (evidence.trainer or evidence.manifest).provenance, []
    for at, machine in enumerate(provenance.machines):
        ranks = [rank for rank in provenance.ranks if rank.machine == at]
        roles = ["driver"] if at == 0 else []
        if ranks:
            roles.append(count(len(ranks), "rank"))
        libraries = f"CUDA {machine.cuda}, NCCL {machine.nccl}"
        gpu = machine.gpu and f"{machine.gpu}, driver {machine.gpu_driver}, {libraries}"
        size = f"{machine.cores} cores of {machine.cpu}, {machine.memory / 2**30:.0f} GiB"
        packages = ", ".join(f"{name} {version}" for name, version in machine.packages.items())
        known = [
            ("Host", f"{machine.host}: {' and '.join(roles)}"),
            ("Hardware", f"{machine.platform}, {size}"),
            ("GPU", gpu),
            ("Packages", packages),
        ]
        blocks.append(facts(known))
    return claimed(blocks[:16], _installed(provenance.environment))


def _installed(environment: Environment | None) -> list[Html] | None:
    if environment is None:
        return None
    edited = ", edited" if environment.dirty else None
    source = [
        ("orchestrator's source", environment.code and code(environment.code)),
        ("Its commit", environment.commit and [code(environment.commit), edited]),
    ]
    every = ", ".join(f"{name} {version}" for name, version in environment.packages.items())
    summary = f"{count(len(environment.packages), 'package')} on the driver"
    return [facts(source), folded(summary, tag("p", code(every)))]

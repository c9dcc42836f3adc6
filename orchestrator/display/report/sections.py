"""The sections of the report. To add one, write its function and list it in `SECTIONS`."""

from collections.abc import Callable

from orchestrator.display import plots, searches, text, views
from orchestrator.display.markup import Html, bullets, facts, joined, table, tag
from orchestrator.display.report import commands
from orchestrator.display.report.evidence import CLAIMED, Evidence, claimed, count
from orchestrator.display.views import code
from orchestrator.records.environment import Environment
from orchestrator.records.lineage import cautions
from orchestrator.records.manifest import Manifest, Parent
from orchestrator.records.parameters import DART, GENERAL, OF_OBJECTIVES

_DEFAULTS = {name: p.default for name, p in (GENERAL | DART | OF_OBJECTIVES).items()}


def _warnings(evidence: Evidence) -> Html | None:
    provenance = evidence.manifest.provenance
    found = bullets(cautions(provenance.warnings, provenance.overlap)[:50])
    return found and claimed(found)


def _signatures(evidence: Evidence) -> list[Html | None] | None:
    signatures = sorted(evidence.verified.signatures, key=lambda each: not each.verified)
    if not signatures:
        return None
    states = {True: tag("strong", "Verified"), False: tag("span.claim", "unverified")}
    rows = [
        [states[each.verified], text.value(each.signer), each.signed[:10], code(each.key[:64])]
        for each in signatures
    ]
    meaning = (
        "A verified signature shows that the key's holder vouched for this manifest, with all "
        "that it claims. Anyone can write an unverified one, under any name."
    )
    return [table(["Signature", "Signer", "Date", "Key"], rows, 50), tag("p.muted", meaning)]


def _search(evidence: Evidence) -> Html | None:
    if evidence.search is None:
        return None
    trials = searches.section(evidence.search)
    return trials if evidence.replayed and evidence.replayed.identical else claimed(trials)


def _step(title: str, detail: object, digest: str | None = None) -> Html:
    return tag("div.step", tag("strong", title), tag("span", detail), digest and code(digest[:12]))


def _lineage(evidence: Evidence) -> list[Html | None]:
    result, provenance = evidence.manifest.result, evidence.manifest.provenance
    dataset, files, parent = (
        result.inputs.dataset,
        text.sources_of(provenance),
        result.inputs.parent,
    )
    read = f"{sum(file.rows for file in files):,} rows in {count(len(files), 'source')}"
    stored = f"{dataset.rows:,} rows in {count(len(dataset.chunks), 'chunk')}"
    trained = count(len(result.history), "round")
    rounds = result.model.rounds + result.inputs.inherited_rounds
    steps = [
        _step("Sources", [read if files else "a dataset in the store", " ", CLAIMED]),
        _step("Dataset", stored, dataset.id),
        _step("Bins", f"{len(dataset.layout.features):,} features", result.bins),
        _step("Run", trained, result.run),
        _step("Model", f"{rounds:,} rounds", result.model.digest),
    ]
    rows = [[f.set, f.description, f"{f.rows:,}", f.sha256 and code(f.sha256[:16])] for f in files]
    rows += [
        ["upstream", f.location, None, code(f.sha256[:16])] for f in text.upstream_of(provenance)
    ]
    git = provenance.git
    known = [
        *(
            (name.capitalize(), who)
            for name, who in text.who_ran(evidence.manifest, evidence.trainer)
        ),
        *text.filters_of(provenance),
        ("Store", provenance.store),
        ("Git commit", git and [code(git.commit), ", with uncommitted changes" * git.dirty]),
        *((f"Tag {key}", value) for key, value in provenance.tags.items()),
    ]
    sources = table(["Set", "Source", "Rows ", "SHA-256"], rows, 25) if rows else None
    return [tag("div.steps", steps), _parent(parent), claimed(sources, facts(known))]


def _parent(parent: Parent | None) -> Html | None:
    if parent is None:
        return None
    what = "an external model, whose file has the SHA-256 " if parent.external else "run "
    unknown = " Nothing is known of how that was trained." * bool(parent.external)
    rounds = count(parent.rounds, "round")
    return tag("p", f"It continues the {rounds} of {what}", code(parent.run), f".{unknown}")


def _performance(evidence: Evidence) -> list[Html]:
    manifest = evidence.manifest
    charts = tag("div.charts", plots.learning_curves(manifest), plots.leaf_sizes(manifest))
    unscored = manifest.result.metrics.keys() - evidence.scored
    metrics = views.metrics_table(manifest, dict.fromkeys(unscored, joined([" ", CLAIMED])))
    rounds = [charts, _incidents(manifest)]
    # The model holds no trees past its best round, so only a replay reaches those rounds.
    ends_at_best = len(manifest.result.history) == manifest.result.model.rounds
    reached = ends_at_best or (evidence.replayed and evidence.replayed.identical)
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


def _columns(evidence: Evidence) -> Html:
    schema = evidence.manifest.result.inputs.dataset.layout
    chart = plots.importance(evidence.importance, 20) if evidence.importance else None
    return tag("div.columns", views.columns_table(schema), tag("div.charts", chart))


def _recipe(evidence: Evidence) -> list[Html]:
    recipe = evidence.manifest.result.inputs.recipe.plain()
    params = recipe.pop("params")
    chosen = {name: value for name, value in params.items() if value != _DEFAULTS.get(name)}
    usual = [f"{name}={value}" for name, value in params.items() if name not in chosen]
    summary = tag("summary", f"{len(usual)} parameters at their defaults")
    return [
        facts((name, text.value(value)) for name, value in (chosen | recipe).items()),
        tag("details", summary, code(", ".join(usual))),
    ]


def _environment(evidence: Evidence) -> Html:
    provenance, blocks = (evidence.trainer or evidence.manifest).provenance, []
    for at, machine in enumerate(provenance.machines):
        ranks = [rank for rank in provenance.ranks if rank.machine == at]
        roles = ["driver"] * (at == 0) + [count(len(ranks), "rank")] * bool(ranks)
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
    commit = environment.commit and [code(environment.commit), ", edited" * bool(environment.dirty)]
    own = [
        ("orchestrator's source", environment.code and code(environment.code)),
        ("Its commit", commit),
    ]
    every = ", ".join(f"{name} {version}" for name, version in environment.packages.items())
    summary = tag("summary", f"{count(len(environment.packages), 'package')} on the driver")
    return [facts(own), tag("details", summary, code(every))]


SECTIONS: list[tuple[str, Callable[[Evidence], object]]] = [
    ("Signatures", _signatures),
    ("Warnings about the data", _warnings),
    ("Search", _search),
    ("Lineage", _lineage),
    ("Performance", _performance),
    ("Columns", _columns),
    ("Recipe", _recipe),
    ("Environment", _environment),
    ("Check it yourself", commands.section),
]
"""Each heading and the function that makes its HTML, in page order. None leaves a section out."""

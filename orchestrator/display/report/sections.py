"""The sections of the report. To add one, write its function and list it in `SECTIONS`."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from orchestrator.display import plots, searches, text, views
from orchestrator.display.markup import Html, bullets, facts, table, tag
from orchestrator.display.views import code
from orchestrator.records.lineage import cautions
from orchestrator.records.manifest import Manifest
from orchestrator.records.packages import recreating_command
from orchestrator.records.parameters import DART, GENERAL, OF_OBJECTIVES
from orchestrator.records.search_manifest import SearchManifest
from orchestrator.results.verdicts import Replay
from orchestrator.results.verification import Verification

_DEFAULTS = {name: p.default for name, p in (GENERAL | DART | OF_OBJECTIVES).items()}


@dataclass(frozen=True)
class Evidence:
    """All that the report knows of a run."""

    manifest: Manifest
    search: SearchManifest | None
    """The search that the run won, if the report is on a search."""
    file_name: str
    """What the commands on the page call the manifest."""
    verified: Verification
    replayed: Replay | None
    importance: Mapping[str, float]

    @property
    def digest(self) -> str:
        return (self.search or self.manifest).digest


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _warnings(evidence: Evidence) -> Html | None:
    provenance = evidence.manifest.provenance
    return bullets(cautions(provenance.warnings, provenance.overlap)[:50])


def _search(evidence: Evidence) -> Html | None:
    return searches.section(evidence.search) if evidence.search else None


def _step(title: str, detail: str, digest: str | None = None) -> Html:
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
    trained = f"{len(result.history):,} rounds on {count(len(provenance.ranks), 'rank')}"
    rounds = result.model.rounds + result.inputs.inherited_rounds
    steps = [
        _step("Sources", read if files else "a dataset in the store"),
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
        ("Continues", parent and ["run ", code(parent.run), f", of {parent.rounds:,} rounds"]),
        *text.filters_of(provenance),
        ("Store", provenance.store),
        ("Git commit", git and [code(git.commit), ", with uncommitted changes" * git.dirty]),
        ("Trained by", provenance.computed_by and ["manifest ", code(provenance.computed_by)]),
        *((f"Tag {key}", value) for key, value in provenance.tags.items()),
    ]
    sources = table(["Set", "Source", "Rows ", "SHA-256"], rows, 25) if rows else None
    return [tag("div.steps", steps), sources, facts(known)]


def _performance(evidence: Evidence) -> list[Html]:
    manifest = evidence.manifest
    charts = tag("div.charts", plots.learning_curves(manifest), plots.leaf_sizes(manifest))
    return [views.metrics_table(manifest), charts, _incidents(manifest)]


def _incidents(manifest: Manifest) -> Html:
    result, provenance = manifest.result, manifest.provenance
    rows: list[tuple[int, str, str]] = [
        *((r.round, f"Repaired with eta={r.eta:g}", r.reason) for r in result.repairs),
        *((r.from_round, "Restarted", r.reason) for r in provenance.restarts),
        *((at, "Flagged", "a leaf far outside the usual size") for at in result.flagged_rounds),
    ]
    if provenance.resumed_from is not None:
        rows.append((provenance.resumed_from, "Resumed", "an earlier command left a checkpoint"))
    if not rows:
        return tag("p.muted", "No round was repaired, flagged or restarted.")
    return table(["Round ", "Event", "Cause"], sorted(rows), 50)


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


def _environment(evidence: Evidence) -> list[Html]:
    provenance, blocks = evidence.manifest.provenance, []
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
    return blocks[:16]


def _commands(evidence: Evidence) -> list[list[Html]]:
    manifest, target = evidence.manifest, shlex.quote(evidence.file_name)
    verify = f"orchestrator verify {target} --expect {evidence.digest}"
    allow = " --allow-code" * bool(manifest.result.inputs.recipe.custom)
    steps = {
        "Train it again, and compare every round:": f"orchestrator replay {target}{allow}",
        "Rehash it, against the digest on this page:": verify,
        "Install the recorded packages:": recreating_command(manifest),
    }
    return [[tag("p", what), tag("pre", code(line))] for what, line in steps.items()]


SECTIONS: list[tuple[str, Callable[[Evidence], object]]] = [
    ("Warnings about the data", _warnings),
    ("Search", _search),
    ("Lineage", _lineage),
    ("Performance", _performance),
    ("Columns", _columns),
    ("Recipe", _recipe),
    ("Environment", _environment),
    ("Check it yourself", _commands),
]
"""Each heading and the function that makes its HTML, in page order. None leaves a section out."""

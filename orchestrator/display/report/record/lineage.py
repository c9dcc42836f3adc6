"""Where the model came from: its sources, its columns, and who trained it."""

from orchestrator.display import text, views
from orchestrator.display.markup import Html, facts, table, tag
from orchestrator.display.report.evidence import CLAIMED, Evidence, claimed, count
from orchestrator.display.report.parts import folded
from orchestrator.display.views import code
from orchestrator.records.manifest import Parent


def section(evidence: Evidence) -> list[Html | None]:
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
        _step("Bins", count(len(dataset.table_schema.features), "feature"), result.bins),
        _step("Run", trained, result.run),
        _step("Model", count(rounds, "round"), result.model.digest),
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


def _step(title: str, detail: object, digest: str | None = None) -> Html:
    return tag("div.step", tag("strong", title), tag("span", detail), digest and code(digest[:12]))


def _parent(parent: Parent | None) -> Html | None:
    if parent is None:
        return None
    what = "an external model, whose file has the SHA-256 " if parent.external else "run "
    unknown = " Nothing is known of how that was trained." * bool(parent.external)
    rounds = count(parent.rounds, "round")
    return tag("p", f"It continues the {rounds} of {what}", code(parent.run), f".{unknown}")


def columns(evidence: Evidence) -> Html:
    schema = evidence.manifest.result.inputs.dataset.table_schema
    listed = views.columns_table(schema)
    return (
        listed
        if len(schema.columns) <= 25
        else folded(count(len(schema.columns), "column"), listed)
    )

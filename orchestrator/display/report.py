"""One page for a reviewer, which loads nothing and runs nothing."""

import shlex
from collections.abc import Mapping, Sequence

from orchestrator.display import plots, searches, text, views
from orchestrator.display.markup import Html, bullets, facts, joined, table, tag
from orchestrator.display.views import code, verdict
from orchestrator.records.manifest import Manifest
from orchestrator.records.packages import recreating_command
from orchestrator.records.parameters import DART, GENERAL, OF_OBJECTIVES
from orchestrator.records.search_manifest import SearchManifest
from orchestrator.results.verdicts import Replay, Verification

_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_DEFAULTS = {name: p.default for name, p in (GENERAL | DART | OF_OBJECTIVES).items()}


def page(
    manifest: Manifest,
    name: str,
    verified: Verification,
    replayed: Replay | None,
    importance: Mapping[str, float],
    search: SearchManifest | None = None,
) -> str:
    """`name` is what the commands on the page call the manifest. `search` is what it won."""
    result, provenance = manifest.result, manifest.provenance
    schema = result.inputs.dataset.layout
    title = f"Model of {', '.join(schema.columns[at].name for at in schema.positions('label'))}"
    objective = result.inputs.recipe.params.get("objective")
    byline = f"{objective}, run by {provenance.user} on {provenance.finished[:10]}"
    digest = (search or manifest).digest
    sections = {
        **({"Search": searches.section(search)} if search else {}),
        "Lineage": _lineage(manifest),
        "Performance": [
            views.metrics_table(manifest),
            tag("div.charts", plots.learning_curves(manifest), plots.leaf_sizes(manifest)),
            _incidents(manifest),
        ],
        "Columns": tag(
            "div.columns",
            views.columns_table(schema),
            tag("div.charts", plots.importance(importance, 20) if importance else None),
        ),
        "Recipe": _recipe(manifest),
        "Environment": _environment(manifest),
        "Check it yourself": _commands(manifest, name, digest),
    }
    body = [
        tag("header", tag("h1", title), tag("p.muted", byline)),
        _verdict(verified, replayed),
        verdict(None, f"Guarantee: {result.inputs.guarantee}", tag("p", _promise(manifest))),
        facts([("Model", code(result.model.digest)), ("Manifest", code(digest))]),
        [tag("section", tag("h2", heading), content) for heading, content in sections.items()],
    ]
    head = tag(
        "head", _HEAD, tag("title", title), views.style("views.css"), views.style("report.css")
    )
    return f"<!doctype html>\n{tag('html', head, tag('body.orchestrator', body), lang='en')}\n"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _verdict(verified: Verification, replayed: Replay | None) -> Html:
    if not verified.ok:
        return verdict(False, "Not verified", bullets(verified.problems[:20]))
    hashes = (
        f"The manifest, the model and its {_count(verified.chunks, 'chunk')} match their hashes."
    )
    if replayed is None:
        gap = "The run was not trained again for this report."
        return verdict(True, "Verified, not replayed", tag("p", f"{hashes} {gap}"))
    first, *others = text.replay_lines(replayed)
    if replayed.identical:
        ranks = _count(replayed.ranks, "rank")
        first = f"Training again, on {ranks}, gave the recorded trees and metrics in every round."
    headline = "Replayed: identical" if replayed.identical else "Replayed: not identical"
    return verdict(replayed.identical, headline, tag("p", hashes), tag("p", first), bullets(others))


def _promise(manifest: Manifest) -> str:
    inputs = manifest.result.inputs
    given = f"XGBoost {inputs.xgboost} and device {inputs.device}"
    if layout := inputs.pinned:
        ranks, threads = _count(layout.ranks, "rank"), _count(layout.threads, "thread")
        where = f"on {ranks} of {threads}, with this build of {given}"
    else:
        where = f"on any number of workers and threads, with {given}"
    return f"In any row order, these rows and this recipe give this model byte for byte, {where}."


def _step(title: str, detail: str, digest: str | None = None) -> Html:
    return tag("div.step", tag("strong", title), tag("span", detail), digest and code(digest[:12]))


def _lineage(manifest: Manifest) -> list[Html | None]:
    result, provenance = manifest.result, manifest.provenance
    dataset, files, parent = result.inputs.dataset, provenance.sources, result.inputs.parent
    read = f"{sum(file.rows for file in files):,} rows in {_count(len(files), 'source')}"
    steps = [
        _step("Sources", read if files else "a dataset in the store"),
        _step(
            "Dataset",
            f"{dataset.rows:,} rows in {_count(len(dataset.chunks), 'chunk')}",
            dataset.id,
        ),
        _step("Bins", f"{len(dataset.layout.features):,} features", result.bins),
        _step(
            "Run",
            f"{len(result.history):,} rounds on {_count(len(provenance.ranks), 'rank')}",
            result.run,
        ),
        _step(
            "Model",
            f"{result.model.rounds + result.inputs.inherited_rounds:,} rounds",
            result.model.digest,
        ),
    ]
    rows = [[f.set, f.location, f"{f.rows:,}", f.sha256 and code(f.sha256[:16])] for f in files]
    git, conditions = provenance.git, provenance.workflow.data.filter or []
    kept = " or ".join(
        " and ".join(f"{c} {op} {text.value(v)}" for c, op, v in all) for all in conditions
    )
    known = [
        ("Continues", parent and ["run ", code(parent.run), f", of {parent.rounds:,} rounds"]),
        ("Filter", kept),
        ("Store", provenance.store),
        ("Git commit", git and [code(git.commit), ", with uncommitted changes" * git.dirty]),
        ("Trained by", provenance.computed_by and ["manifest ", code(provenance.computed_by)]),
        *((f"Tag {key}", value) for key, value in provenance.tags.items()),
    ]
    sources = table(["Set", "Source", "Rows ", "SHA-256"], rows, 25) if rows else None
    return [tag("div.steps", steps), sources, facts(known)]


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


def _recipe(manifest: Manifest) -> list[Html]:
    recipe = manifest.result.inputs.recipe.plain()
    params = recipe.pop("params")
    chosen = {name: value for name, value in params.items() if value != _DEFAULTS.get(name)}
    usual = [f"{name}={value}" for name, value in params.items() if name not in chosen]
    return [
        facts((name, text.value(value)) for name, value in (chosen | recipe).items()),
        tag(
            "details",
            tag("summary", f"{len(usual)} parameters at their defaults"),
            code(", ".join(usual)),
        ),
    ]


def _environment(manifest: Manifest) -> list[Html]:
    provenance, blocks = manifest.provenance, []
    for at, machine in enumerate(provenance.machines):
        ranks = [rank for rank in provenance.ranks if rank.machine == at]
        roles = ["driver"] * (at == 0) + [_count(len(ranks), "rank")] * bool(ranks)
        libraries = f"CUDA {machine.cuda}, NCCL {machine.nccl}"
        gpu = machine.gpu and f"{machine.gpu}, driver {machine.gpu_driver}, {libraries}"
        size = f"{machine.cores} cores of {machine.cpu}, {machine.memory / 2**30:.0f} GiB"
        known: Sequence[tuple[str, object]] = [
            ("Host", f"{machine.host}: {' and '.join(roles)}"),
            ("Hardware", f"{machine.platform}, {size}"),
            ("GPU", gpu),
            (
                "Packages",
                ", ".join(f"{name} {version}" for name, version in machine.packages.items()),
            ),
        ]
        blocks.append(facts(known))
    return blocks[:16]


def _commands(manifest: Manifest, name: str, digest: str) -> Html:
    target = shlex.quote(name)
    verify = f"orchestrator verify {target} --expect {digest}"
    allow = " --allow-code" * bool(manifest.result.inputs.recipe.custom)
    steps = {
        "Train it again, and compare every round:": f"orchestrator replay {target}{allow}",
        "Rehash it, against the digest on this page:": verify,
        "Install the recorded packages:": recreating_command(manifest),
    }
    return joined([tag("p", what), tag("pre", code(line))] for what, line in steps.items())

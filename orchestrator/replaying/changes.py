"""Finding what differs between a recorded run and its replay, besides the trees."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from orchestrator.errors import quoted
from orchestrator.records.custom import Custom
from orchestrator.records.manifest import Inputs, Machine, Manifest, Result
from orchestrator.results.verdicts import Change


def edits(manifest: Manifest, original: Inputs | None) -> Iterator[Change]:
    """Yield a manifest's contradictions. `original` is what the store has under its run id."""
    result = manifest.result
    if not manifest.is_sealed:
        yield Change("manifest", "it was edited: it does not match its own digest")
    for dataset in result.datasets:
        if not dataset.matches_its_id:
            yield Change("data", f"the schema or chunks listed do not give dataset {dataset.id}")
    for name, watched in (result.inputs.watched or {}).items():
        if result.holdouts.get(name, watched) != watched:
            yield Change("data", f"holdout {quoted(name)} is not the table that the rounds scored")
    if result.inputs.run_id != result.run:
        detail = _differences(settings(original), settings(result.inputs)) if original else ""
        unexplained = "the recipe and other inputs do not give the recorded run id"
        yield Change("recipe", detail or unexplained)


def of_code(recorded: Custom | None, current: Custom) -> Iterator[Change]:
    for role in ("objective", "metric"):
        was, now = getattr(recorded, role), getattr(current, role)
        if was != now:
            hashes = f"its hash was {was.sha256[:12]} and is {now.sha256[:12]}"
            if was.sha256 == now.sha256 and was.per_query != now.per_query:
                hashes = "it was not per query"
            yield Change("recipe", f"the {role} {was.path} is not the recorded code: {hashes}")


def settings(inputs: Inputs) -> dict[str, Any]:
    """Flatten the inputs, the recipe and the parameters into one mapping."""
    plain = inputs.plain()
    recipe = plain.pop("recipe")
    ids = {name: plain[name]["id"] for name in ("dataset", "validation") if name in plain}
    watched = {f"watched.{name}": table["id"] for name, table in plain.pop("watched", {}).items()}
    return {**plain, **ids, **watched, **recipe.pop("params"), **recipe}


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    names = [name for name in sorted({*old, *new}) if old.get(name) != new.get(name)]
    return ", ".join(f"{n} was {old.get(n, 'absent')} and is {new.get(n, 'absent')}" for n in names)


def _rank_machines(manifest: Manifest) -> list[Machine]:
    recorded = manifest.provenance.machines
    ranked = {rank.machine for rank in manifest.provenance.ranks}
    return [machine for at, machine in enumerate(recorded) if at in ranked] or recorded


def recorded_environment(manifest: Manifest) -> dict[str, Any]:
    machines, ranks = _rank_machines(manifest), manifest.provenance.ranks
    layout = {"ranks": len(ranks), "threads": max((rank.threads for rank in ranks), default=None)}
    return _packages(machines) | _hardware(machines, manifest.result.inputs) | layout


def environment(
    manifest: Manifest, inputs: Inputs, machines: Sequence[Machine]
) -> Iterator[Change]:
    """Yield how the packages and hardware of `machines` differ from those of the recorded ranks."""
    before, recorded = _rank_machines(manifest), manifest.result.inputs
    old, new = _packages(before), _packages(machines)
    old["xgboost"] = recorded.xgboost
    if old["xgboost"] != new["xgboost"]:
        del old["xgboost's build"], new["xgboost's build"]
    packages = _differences(old, new)
    if packages:
        yield Change("packages", packages)
    hardware = _differences(_hardware(before, recorded), _hardware(machines, inputs))
    if hardware:
        yield Change("hardware", hardware)


def _merged(machines: list[dict[str, str | None]]) -> dict[str, str]:
    """Join the values that several machines have under each name."""
    values = {name: {facts.get(name) for facts in machines} for name in chain(*machines)}
    return {
        name: " / ".join(sorted(filter(None, seen))) for name, seen in values.items() if any(seen)
    }


def _packages(machines: Sequence[Machine]) -> dict[str, str]:
    return _merged([{**m.packages, "xgboost's build": m.xgboost_build[:12]} for m in machines])


def _hardware(machines: Sequence[Machine], inputs: Inputs) -> dict[str, str]:
    facts = [
        {"platform": m.platform, "the CPU": m.cpu, "the GPU": m.gpu, "its driver": m.gpu_driver}
        for m in machines
    ]
    return _merged(facts) | {"the device": inputs.device}


def _same_engine(recorded: Result, replayed: Result) -> bool:
    was, now = recorded.inputs, replayed.inputs
    return (was.xgboost, was.device) == (now.xgboost, now.device)


def _metrics_are_comparable(recorded: Result, replayed: Result) -> bool:
    return _same_engine(recorded, replayed) or recorded.inputs.guarantee == "portable"


def not_compared(recorded: Result, replayed: Result) -> Iterator[str]:
    """Yield what `claims` leaves out."""
    for name in recorded.holdouts:
        if name not in replayed.metrics:
            yield f"the metrics of holdout {quoted(name)}, whose rows were not given"
    if not _metrics_are_comparable(recorded, replayed):
        yield "the metrics, which in a pinned run depend on the XGBoost and the device"
    if not _same_engine(recorded, replayed):
        yield "the model file's own bytes, which only the recorded XGBoost and device give"


def claims(recorded: Result, replayed: Result) -> Iterator[Change]:
    """Yield what the manifest says of the model, beyond its trees, that the replay did not find."""
    sets = list(replayed.metrics)
    comparable = _metrics_are_comparable(recorded, replayed)

    def facts(result: Result) -> dict[str, Any]:
        claimed = {f"model.{name}": value for name, value in result.model.plain().items()}
        claimed |= result.model_dump(include={"bins", "repairs", "flagged_rounds"})
        claimed["rows"] = [result.rows.get(name) for name in sets]
        claimed["largest_leaf"] = [entry.largest_leaf for entry in result.history]
        if comparable:
            claimed["metrics"] = [result.metrics.get(name) for name in sets]
            claimed["history"] = [entry.metrics for entry in result.history]
        if not _same_engine(recorded, replayed):
            del claimed["model.sha256"]  # the file holds XGBoost's version
        return claimed

    old, new = facts(recorded), facts(replayed)
    # A holdout that is not in the store goes unchecked, but any other set must have been replayed.
    old["sets"] = {*recorded.metrics, *recorded.rows}
    new["sets"] = {*sets, *recorded.holdouts}
    if not comparable:
        yield Change("packages", "XGBoost or its device, so its metrics were not compared")
    differing = [name for name in {**old, **new} if old.get(name) != new.get(name)]
    if differing:
        yield Change("result", f"the replay does not give the recorded {', '.join(differing)}")

"""How the run was set up: its recipe, its machines and their packages."""

from orchestrator.display import text
from orchestrator.display.markup import Html, facts, tag
from orchestrator.display.report.evidence import Evidence, claimed, count
from orchestrator.display.report.parts import folded
from orchestrator.display.views import code
from orchestrator.records.environment import Environment
from orchestrator.records.parameters import DART, GENERAL, OF_OBJECTIVES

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
    summary = f"{count(len(environment.packages), 'package')} on the driver"
    return [facts(own), folded(summary, tag("p", code(every)))]

"""The commands with which a reader of the report checks it.

They name no path. Whatever the reader keeps, from the run to a key, is an environment variable.
Each is a call, which is spelled for a shell unless it has an argument that only Python can pass.
"""

import os
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from orchestrator.display import text
from orchestrator.display.markup import Html, bullets, code, joined, tag
from orchestrator.errors import quoted
from orchestrator.records.custom import ROLES, CodeRole, Function
from orchestrator.records.manifest import Manifest
from orchestrator.reporting.evidence import CLAIMED, Evidence
from orchestrator.results.assessment import ModelValidation

_TABLE_ARGUMENTS = {"train": "data", "validation": "validation"}


@dataclass(frozen=True)
class _Variable:
    """An environment variable that the reader sets, and what follows its value."""

    name: str
    suffix: str = ""

    def __repr__(self) -> str:
        value = f"os.environ[{self.name!r}]"
        return f"{value} + {self.suffix!r}" if self.suffix else value


_RUN, _KEY = _Variable("RUN"), _Variable("PUBLIC_KEY")


def section(evidence: Evidence) -> list[object]:
    opening = tag("p", "Run these in any folder, once you have supplied the following.")
    steps = [[tag("p", purpose), command] for purpose, command in _commands(evidence)]
    return [opening, bullets(_to_supply(evidence)), steps]


def _commands(evidence: Evidence) -> Iterator[tuple[str, Html]]:
    # A search's folder or zip stands for its winner, which is what an audit takes.
    whole = evidence.search or evidence.cv
    subject = _Variable(_RUN.name, f"/{whole.file_name}") if whole else _RUN
    rehash = {"data": False} if evidence.tables_to_supply else {}
    expected = _command("verify", subject, {"expect": evidence.digest, **rehash})
    yield "Rehash it, against the digest on this page:", expected
    if _is_signed(evidence):
        yield "Check a signature:", _command("verify", subject, {"key": _KEY, **rehash})

    reading = _table_arguments(evidence)
    if _recorded_queries(evidence):
        reading["allow_code"] = True
    if evidence.cv:  # validate and audit take one model
        by = next((_by(each) for _, each in evidence.folds if each), [])
        proving = {"independent": True} if evidence.audited else {}
        arguments = {"out": "again.html", "by": by, **proving, **reading}
        own = _functions([evidence.manifest] if proving else [])
        yield "Make this page again:", _command("report", subject, arguments, own)
    elif evidence.assessment:
        measure = _command("validate", subject, {"by": _by(evidence.assessment), **reading})
        yield "Compute this page's figures again:", measure
    elif evidence.tables_to_supply or evidence.verified.ok:
        yield "Measure the model on its rows:", _command("validate", subject, reading)

    if evidence.audited and not evidence.cv:
        proof = {"independent": True, "rounds": "all", **reading}
        audit = _command("audit", _RUN, proof, _functions([evidence.manifest]))
        yield "Prove every tree from the rows:", audit
    functions = _replay_functions(evidence)
    training = {"parents": False, **reading} if _leaves_out_parents(evidence) else reading
    what = "every trial" if evidence.search else "every fold" if evidence.cv else "it"
    where = " on a GPU" if evidence.manifest.result.inputs.device == "cuda" else ""
    replay = _command("replay", subject, training, functions)
    yield f"Train {what} again{where}, and compare every round:", replay
    if not functions:  # a function cannot be handed to another environment
        yield (
            "The same under the recorded Python and packages. If yours differ, this installs "
            'them in an environment of their own, and needs orchestrator\'s "recorded" extra:',
            _command("replay", subject, {**training, "recorded_packages": True}),
        )


def _to_supply(evidence: Evidence) -> Iterator[list[object]]:
    """Yield a sentence for each thing that the commands need from the reader."""
    whole = evidence.search or evidence.cv
    what = whole.noun if whole else "run"
    yield _set(_RUN, f"the folder or the exported .zip in which you keep this {what}.")
    yield ["If its rows are in a store that its manifest does not name, add ", code("--store"), "."]
    sources = text.sources_of(evidence.manifest.provenance)
    for name, variable in _table_variables(evidence).items():
        usual = {"train": "the training table", "validation": "the validation table"}
        table = usual.get(name, f"holdout {quoted(name)}")
        read = next((file.description for file in sources if file.set == name), None)
        origin = [f" The run read it from {text.value(read)}. ", CLAIMED] if read else None
        yield [_set(variable, f"the path of {table}, whose rows are not stored."), origin]
    if evidence.tables_to_supply:
        yield ["A table is read as the run read it. To read it otherwise, add ", code("--set"), "."]
    if _is_signed(evidence):
        yield _set(_KEY, "the path of a public key that its signer gave you.")
    for query in _recorded_queries(evidence):
        yield [
            "On your database, --allow-code lets the commands run the query ",
            code(query),
            ". Read it first: even a SELECT can call functions that change a database.",
        ]
    for role, function in _replay_functions(evidence).items():
        yield [
            f"Training again runs the {role} ",
            code(function.path),
            ", of which the manifest holds only a hash. Get it from the model's author, with any "
            "arguments that were bound to it, read it, and assign it to ",
            code(role),
            " above the Python below.",
        ]
    if _leaves_out_parents(evidence):
        yield ["The replay leaves out the runs that this one continues."]


def _is_signed(evidence: Evidence) -> bool:
    """Tell whether `--key` has a signature to check. A parent's does not vouch for this run."""
    return any(not signature.parent for signature in evidence.verified.signatures)


def _set(variable: _Variable, meaning: str) -> list[object]:
    return ["Set the environment variable ", code(variable.name), f" to {meaning}"]


def _table_variables(evidence: Evidence) -> dict[str, _Variable]:
    holdouts = [name for name in evidence.tables_to_supply if name not in _TABLE_ARGUMENTS]
    variables = {name: argument.upper() for name, argument in _TABLE_ARGUMENTS.items()}
    variables |= {name: f"HOLDOUT_{at}" for at, name in enumerate(holdouts, 1)}
    return {name: _Variable(variables[name]) for name in evidence.tables_to_supply}


def _table_arguments(evidence: Evidence) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for name, variable in _table_variables(evidence).items():
        if name in _TABLE_ARGUMENTS:
            arguments[_TABLE_ARGUMENTS[name]] = variable
        else:
            arguments.setdefault("holdouts", {})[name] = variable
    return arguments


def _by(assessment: ModelValidation) -> list[str]:
    """Naming columns would turn off the search for weak segments."""
    return [] if assessment.searched else [*assessment.segments]


def _recorded_queries(evidence: Evidence) -> list[str]:
    """Return the manifest's queries that run if the reader supplies a database as a table."""
    sources = text.sources_of(evidence.manifest.provenance)
    supplied = (source for source in sources if source.set in evidence.tables_to_supply)
    return list(dict.fromkeys(source.query for source in supplied if source.query))


def _functions(runs: list[Manifest]) -> dict[CodeRole, Function]:
    """Return the user's function in each role, from the first of `runs` that has one.

    They are always passed, and never imported: a manifest names a partial by the function inside
    it and an instance by its class, so importing that name may give something else.
    """
    functions: dict[CodeRole, Function] = {}
    for run in runs:
        custom = run.result.inputs.recipe.custom
        for role in ROLES:
            if getattr(custom, role, None):
                functions.setdefault(role, getattr(custom, role))
    return functions


def _leaves_out_parents(evidence: Evidence) -> bool:
    """Tell whether the earlier runs lack their rows, or need a second function in some role."""
    if evidence.ancestors is None:
        return evidence.manifest.result.inputs.parent is not None
    passed = _functions([evidence.manifest, *evidence.ancestors]).items()
    return not all(_functions([run]).items() <= passed for run in evidence.ancestors)


def _replay_functions(evidence: Evidence) -> dict[CodeRole, Function]:
    ancestors = None if _leaves_out_parents(evidence) else evidence.ancestors
    return _functions([evidence.manifest, *(ancestors or ())])


def _command(
    name: str, subject: _Variable, arguments: dict[str, Any], functions: Collection[CodeRole] = ()
) -> Html:
    """Spell a call as a shell's command, or as Python where no flag can say it."""
    if not functions and not any("=" in n or "://" in n for n in arguments.get("holdouts", ())):
        words = ["orchestrator", name, _word(subject), *_flags(arguments)]
        return tag("pre.shell", code(" ".join(words)))
    keywords = [f"{key}={value!r}" for key, value in arguments.items()]
    keywords += [f"{role}={role}" for role in functions]
    call = f"    print(orchestrator.{name}({subject!r}, {', '.join(keywords)}))"
    lines = ["import os, orchestrator", 'if __name__ == "__main__":', call]
    return tag("pre.python", code(joined([line, Html("\n")] for line in lines)))


def _flags(arguments: dict[str, Any]) -> Iterator[str]:
    for key, value in arguments.items():
        flag = key.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        elif key == "holdouts":
            yield from (f"--holdout {_word(name)}={_word(path)}" for name, path in value.items())
        elif isinstance(value, list):
            yield from (f"--{flag} {_word(item)}" for item in value)
        else:
            yield f"--{flag} {_word(value)}"


def _word(value: str | _Variable) -> str:
    """Quote a shell's word. A character that a page cannot show is spelled by its bytes."""
    if isinstance(value, _Variable):
        return f'"${value.name}{value.suffix}"'
    if value.isprintable():
        return shlex.quote(value)
    hidden = {c: os.fsencode(c) for c in value if not c.isprintable() or c in "'\\"}
    spelled = {ord(c): "".join(f"\\x{byte:02x}" for byte in raw) for c, raw in hidden.items()}
    return f"$'{value.translate(spelled)}'"

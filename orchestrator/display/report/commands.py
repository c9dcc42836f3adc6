"""The commands with which a reader of the report checks it.

Each is a shell command, or Python where no command can say it, as with a function from a cell.
"""

import json
import keyword
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from orchestrator.display import text
from orchestrator.display.markup import Html, bullets, joined, tag
from orchestrator.display.report.evidence import CLAIMED, Evidence
from orchestrator.display.report.whereabouts import GivenTable, OwnCode, Place
from orchestrator.errors import quoted
from orchestrator.records.locations import absolute
from orchestrator.records.workflow import SELECTORS
from orchestrator.tables.readers.databases import is_database

_TABLE_ARGUMENTS = {"train": "data", "validation": "validation"}
_KEY = "PUBLIC_KEY"


@dataclass(frozen=True)
class _Variable:
    """An environment variable that the reader sets."""

    name: str

    def __repr__(self) -> str:
        return f"os.environ[{self.name!r}]"


@dataclass(frozen=True)
class _Check:
    function: str
    place: Place
    options: dict[str, Any] = field(default_factory=dict)
    """The function's arguments, apart from the store, the tables and the code."""
    tables: dict[str, GivenTable] = field(default_factory=dict)
    code: OwnCode = field(default_factory=OwnCode)

    @property
    def reading(self) -> dict[str, Any]:
        """The reading options of the first table. All but a version or a query go for the rest."""
        return next((table.reading for table in self.tables.values()), {})

    @property
    def needs_python(self) -> bool:
        shared = {key: value for key, value in self.reading.items() if key not in SELECTORS}
        read_apart = any(table.reading != shared for table in list(self.tables.values())[1:])
        unspellable = any("=" in name or "://" in name for name in self.tables)
        no_columns = self.options.get("by") == []
        return bool(self.code.defined or read_apart or unspellable or no_columns)


def section(evidence: Evidence) -> list[object]:
    where, checks = evidence.whereabouts, dict(_checks(evidence))
    opening: list[object] = ["Run these in any folder."]
    if where.folder:
        opening = ["Run these in the folder that this page was written to, "]
        opening += [tag("code", where.folder), "."]
    steps = [[tag("p", what), _block(check)] for what, check in checks.items()]
    return [tag("p", opening), bullets([*where.notes, *_to_supply(evidence)]), *steps]


def _checks(evidence: Evidence) -> Iterator[tuple[str, _Check]]:
    where, figures = evidence.whereabouts, evidence.validation
    subject, tables = where.subject, where.tables
    rehash = {} if where.rows_are_stored and "train" not in tables else {"data": False}
    expect = {"expect": evidence.digest}
    yield "Rehash it, against the digest on this page:", _Check("verify", subject, expect | rehash)
    if evidence.verified.signatures:
        key = {"key": _Variable(_KEY)}
        yield "Check a signature:", _Check("verify", subject, key | rehash)
    consent: dict[str, Any] = {"allow_code": True} if _recorded_queries(evidence) else {}
    if figures:
        by = {"by": list(figures.segments)}
        # With no column named, the workflow's or else the stored ones are taken.
        unasked = not by["by"] and not _has_usual_columns(evidence)
        measure = _Check("validate", subject, consent if unasked else by | consent, tables)
        yield "Compute this page's figures again:", measure
    elif not where.rows_are_stored or evidence.verified.ok:
        yield "Measure the model on its rows:", _Check("validate", subject, consent, tables)
    if evidence.audited:
        rounds = {"independent": True, "rounds": "all"}
        audit = _Check("audit", where.run, rounds | consent, tables, where.run_code)
        yield "Prove every tree from the rows:", audit
    options = consent if where.parents else {"parents": False} | consent
    what = "every trial" if evidence.search else "it"
    gpu = " on a GPU" * (evidence.manifest.result.inputs.device == "cuda")
    replay = _Check("replay", subject, options, tables, where.replay_code)
    yield f"Train {what} again{gpu}, and compare every round:", replay
    if not where.replay_code.defined:  # a function cannot be handed to another environment
        recorded = replace(replay, options=options | {"recorded_packages": True})
        yield (
            "The same under the recorded Python and packages. If yours differ, this installs "
            'them in an environment of their own, and needs orchestrator\'s "recorded" extra:',
            recorded,
        )


def _recorded_queries(evidence: Evidence) -> list[str]:
    """Return the manifest's queries that the commands run, on a database that they name."""
    where, queries = evidence.whereabouts, []
    for read in text.sources_of(evidence.manifest.provenance):
        table = where.tables.get(read.set)
        if not (read.query and table) or "query" in table.reading:
            continue
        if table.paths is None or is_database(absolute(table.paths[0], where.folder or ".")):
            queries.append(read.query)
    return list(dict.fromkeys(queries))


def _has_usual_columns(evidence: Evidence) -> bool:
    manifest = evidence.manifest
    columns = manifest.result.inputs.dataset.table_schema.columns
    unused = any(c.role in ("keep", "partition") or c.kind == "time" for c in columns)
    return unused or bool(manifest.provenance.workflow.review_by)


def _to_supply(evidence: Evidence) -> Iterator[list[object]]:
    """Yield a sentence for each thing that the commands need from the reader."""
    where, code = evidence.whereabouts, evidence.whereabouts.replay_code
    sources = text.sources_of(evidence.manifest.provenance)
    for name, paths in _paths(where.tables).items():
        if isinstance(variable := paths[0], _Variable):
            usual = {"train": "the training table", "validation": "the validation table"}
            what = usual.get(name, f"holdout {quoted(name)}")
            read = next((file.description for file in sources if file.set == name), None)
            origin = [f" The run read it from {text.value(read)}. ", CLAIMED] if read else None
            yield [_set(variable.name, f"the path of {what}, whose rows are not stored."), origin]
    if evidence.verified.signatures:
        yield _set(_KEY, "the path of a public key that its signer gave you.")
    for query in _recorded_queries(evidence):
        yield [
            "On your database, --allow-code lets the commands run the query ",
            tag("code", query),
            ". Read it first: even a SELECT can call functions that change a database.",
        ]
    for path in code.imported:
        yield ["Training again imports and runs ", tag("code", path), ". Read it first."]
    for module in code.not_found:
        yield [
            "The manifest holds no code. Get the module ",
            tag("code", module),
            " from the model's author, and put it in that folder or on PYTHONPATH.",
        ]
    for role, path in code.defined.items():
        yield [
            f"The {role} ",
            tag("code", path),
            " cannot be imported: it was made in a notebook, a script or another function, or has "
            "changed since. The manifest holds only its hash. Get its source from the model's "
            "author, and define it as ",
            tag("code", _function_names(code)[role]),
            " in a notebook or a script, above the Python below.",
        ]


def _set(variable: str, meaning: str) -> list[object]:
    return ["Set the environment variable ", tag("code", variable), f" to {meaning}"]


def _paths(tables: dict[str, GivenTable]) -> dict[str, list[Any]]:
    """Return each table's paths, or a variable for one that the reader supplies."""
    holdouts = [name for name in tables if name not in _TABLE_ARGUMENTS]
    variables = {name: argument.upper() for name, argument in _TABLE_ARGUMENTS.items()}
    variables |= {name: f"HOLDOUT_{at}" for at, name in enumerate(holdouts, 1)}
    return {name: table.paths or [_Variable(variables[name])] for name, table in tables.items()}


def _block(check: _Check) -> Html:
    if not check.needs_python:
        return tag("pre.shell", tag("code", _shell(check)))
    lines = joined(part for line in _python(check) for part in (line, Html("\n")))
    return tag("pre.python", tag("code", lines))


def _shell(check: _Check) -> str:
    words = ["orchestrator", check.function, _word(check.place.target)]
    for name, value in _arguments(check).items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            values = value if isinstance(value, list) else [value]
            words += [f"--{flag} {_word(each)}" for each in values]
    for name, paths in _paths(check.tables).items():
        argument = _TABLE_ARGUMENTS.get(name)
        start = f"--{argument} " if argument else f"--holdout {_word(name)}="
        words += [start + _word(path) for path in paths]
    for key, value in check.reading.items():
        spelled = value if key == "query" else json.dumps(value, ensure_ascii=False)
        words.append(f"--set {_word(f'{key}={spelled}')}")
    if check.code.folders:
        words.insert(0, f"PYTHONPATH={_word(os.pathsep.join(check.code.folders))}")
    return " ".join(words)


def _arguments(check: _Check) -> dict[str, Any]:
    store = {"store": check.place.store} if check.place.store else {}
    return check.options | store | ({"allow_code": True} if check.code.imported else {})


def _word(value: str | _Variable) -> str:
    """Quote a shell's word. A character that a page cannot show is spelled by its bytes."""
    if isinstance(value, _Variable):
        return f'"${value.name}"'
    if value.isprintable():
        return shlex.quote(value)
    hidden = {c: os.fsencode(c) for c in value if not c.isprintable() or c in "'\\"}
    spelled = {ord(c): "".join(f"\\x{byte:02x}" for byte in own) for c, own in hidden.items()}
    return f"$'{value.translate(spelled)}'"


def _python(check: _Check) -> Iterator[str]:
    paths, arguments = _paths(check.tables), _arguments(check)
    arguments |= {argument: paths[n] for n, argument in _TABLE_ARGUMENTS.items() if n in paths}
    holdouts = {
        name: {"path": paths[name], **table.reading} if table.reading else paths[name]
        for name, table in check.tables.items()
        if name not in _TABLE_ARGUMENTS
    }
    arguments |= {"holdouts": holdouts} if holdouts else {}
    arguments |= check.reading if paths.keys() & _TABLE_ARGUMENTS.keys() else {}
    given = [repr(check.place.target), *(f"{name}={value!r}" for name, value in arguments.items())]
    given += [f"{role}={name}" for role, name in _function_names(check.code).items()]
    modules = ["os"] * any(table.paths is None for table in check.tables.values())
    yield f"import {', '.join([*modules, *['sys'] * bool(check.code.folders), 'orchestrator'])}"
    if check.code.folders:
        yield f"sys.path[:0] = {check.code.folders!r}"
    yield 'if __name__ == "__main__":'
    yield f"    print(orchestrator.{check.function}({', '.join(given)}))"


def _function_names(code: OwnCode) -> dict[str, str]:
    """Return what Python calls each function. A manifest is untrusted, so only a name will do."""
    names: dict[str, str] = {}
    for role, path in code.defined.items():
        name = path.replace(":", ".").rpartition(".")[2]
        taken = keyword.iskeyword(name) or name in names.values()
        names[role] = name if name.isidentifier() and not taken else f"own_{role}"
    return names

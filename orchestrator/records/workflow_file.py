"""Reading workflow files, and the KEY=VALUE settings that override them."""

import re
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import fsspec
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from orchestrator.errors import InputError, first_line, is_outage, quoted, read_error
from orchestrator.records.locations import Location, absolute, parent, public, without_secrets
from orchestrator.records.workflow import SELECTORS, Workflow

_PROSE = ("review.purpose", "review.owner", "review.limitations")
"""YAML would cut their text off at a #, and take one with a colon for a mapping."""


def load_workflow(path: Location, settings: Mapping[str, Any] | None = None) -> Workflow:
    """Read a workflow. Its paths are relative to its file; those in `settings` are not."""
    location = absolute(path)
    where = public(location)
    try:
        with fsspec.open(location, "rb", expand=False) as file:
            content = _yaml(file.read(), where)
    except InputError:
        raise
    except Exception as error:  # every file system has its own errors
        cause = getattr(error, "strerror", None) or first_line(error.__cause__ or error)
        if isinstance(error, FileNotFoundError) and not is_outage(error):
            cause = "no such file"
        message = f"{where}: cannot read the workflow: {without_secrets(cause)}."
        raise read_error(error, message) from None
    if not isinstance(content, dict):
        raise InputError(f"{where}: a workflow is a YAML mapping with at least a data key.")
    holdouts = content.get("holdouts")
    others = holdouts.values() if isinstance(holdouts, dict) else ()
    sources = (content.get("data"), content.get("validation"), *others)
    for section, key in [(content, "upstream"), *((source, "path") for source in sources)]:
        if isinstance(section, dict) and section.get(key):
            paths = section[key]
            section[key] = [
                absolute(entry, parent(location)) if isinstance(entry, str) else entry
                for entry in (paths if isinstance(paths, list) else [paths])
            ]
    run = content.get("parent")
    if isinstance(run, str) and not re.fullmatch("[0-9a-f]{64}", run):
        content["parent"] = absolute(run, parent(location))
    return Workflow.parse(overridden(content, settings or {}), where).with_paths(absolute)


def overridden(content: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `content` with each dotted key of `settings`, such as `params.eta`, set."""
    result = deepcopy(dict(content))
    for key, value in settings.items():
        *sections, last = key.split(".")
        section = result
        for name in sections:
            if section.get(name) is None:
                section[name] = {}
            section = section[name]
            if not isinstance(section, dict):
                raise InputError(f"Cannot set {quoted(key)}: {quoted(name)} is not a section.")
        section[last] = value
        if last in ("path", "dataset") and value is not None:
            section.pop("dataset" if last == "path" else "path", None)
        if (last, value is None) in (("path", True), ("dataset", False)):
            for name in SELECTORS:  # they were meant for the path that is gone
                if ".".join([*sections, name]) not in settings:
                    section.pop(name, None)
    return result


def parse_settings(pairs: list[str], flag: str) -> dict[str, Any]:
    """Parse KEY=VALUE arguments. A value is YAML, but not a query, prose, or a mark like `,`."""
    settings = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise InputError(f"{flag} takes KEY=VALUE, not {quoted(pair)}.")
        literal = (len(value) == 1 and not value.isdigit()) or value.startswith(("*", "%"))
        literal |= key.strip().rpartition(".")[2] == "query" and value != "null"
        is_list = key.strip() == "review.limitations" and value.startswith("[")
        literal |= key.strip() in _PROSE and value != "null" and not is_list
        settings[key.strip()] = value if literal else _yaml(value, f"{flag} {quoted(pair)}")
    return settings


class _CodesAsText(SafeConstructor):
    """In a list, 000123 is a code or a name, which would lose its zeros as a number."""

    def construct_sequence(self, node: Any, deep: bool = False) -> Any:
        for item in node.value:
            if item.tag == "tag:yaml.org,2002:int" and re.fullmatch(r"0\d+", item.value):
                item.tag = "tag:yaml.org,2002:str"
        return super().construct_sequence(node, deep)


def _yaml(text: str | bytes, where: str) -> Any:
    # YAML 1.2: `off` and `yes` are text, 1e-3 is a number, and a repeated key is an error.
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _CodesAsText
    try:
        return yaml.load(text)
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or first_line(error)
        raise InputError(f"{where}{line}: not valid YAML: {problem}.") from None

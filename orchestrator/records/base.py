"""The base of all records: strict parsing, and one canonical JSON form to hash."""

import hashlib
import json
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from orchestrator.errors import InputError, quoted, suggest
from orchestrator.records.locations import without_secrets
from orchestrator.records.view import html_of
from orchestrator.released import current_fields

Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
"""A SHA-256 in hex. Only values of this shape ever become part of a path in a store."""

Metrics = dict[str, dict[str, float | None]]
"""Values by set, then by metric. None stands for undefined, such as the AUC of one class."""


def canonical_json(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated key in JSON: a reader could see one value while another was checked."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("a key is repeated")
    return mapping


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def digest_of(value: Any) -> str:
    return sha256(canonical_json(value))


class Record(BaseModel):
    """A frozen model. A field added after a release must default to None, to change no old hash."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    def __setstate__(self, state: dict[Any, Any]) -> None:
        super().__setstate__(state | {"__dict__": current_fields(type(self), state["__dict__"])})

    def _repr_html_(self) -> str | None:
        return html_of(self)

    def plain(self) -> dict[str, Any]:
        """Return the record as JSON values, without the fields that are None."""
        return self.model_dump(mode="json", exclude_none=True)

    @classmethod
    def parse(cls, value: Any, where: str) -> Self:
        """Validate `value`, or raise an InputError that starts with `where`."""
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            raise InputError(f"{where}: {_explain(cls, error)}") from None


def _explain(record: type[BaseModel], error: ValidationError) -> str:
    # A misspelt key also shows up as a missing one; the misspelling is the better clue.
    problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    steps = [str(step) for step in problem["loc"]]
    while len(steps) > 1 and _names_a_type(steps[-1]) and problem["type"] != "extra_forbidden":
        steps.pop()
    place = ".".join(steps)
    if problem["type"] == "extra_forbidden":
        return f"unknown key {quoted(place)}.{_hint(record, steps)}"
    if problem["type"] == "missing":
        return f"{place} is missing."
    if problem["type"] == "value_error":
        return (f"{place}: " if place else "") + f"{problem['ctx']['error']}."
    wanted = problem["msg"].replace("Input should", "it should")
    if problem["type"] == "model_type":
        wanted = "it should be a mapping of keys to values"
    if problem["type"] == "bool_type" and problem["loc"][-1] == "bool":
        wanted = "it should be text, a finite number, true or false"
    given = quoted(without_secrets(str(problem["input"])))
    return f"{place or 'the content'} is {given}, but {wanted}."


def _hint(record: type[BaseModel], steps: list[str]) -> str:
    *section, key = steps
    known = _keys_at(record, section)
    for name in known if not section else ():
        if key in _keys_at(record, [name]):
            return f" It belongs under {name}."
    return suggest(key, known)


def _names_a_type(step: str) -> bool:
    """Pydantic appends the member of a union that it tried to the place of an error."""
    return "[" in step or step in ("str", "int", "float", "bool")


def _keys_at(record: type[BaseModel], steps: list[str]) -> list[str]:
    for step in steps:
        if step in record.model_fields:
            record = _record_in(record.model_fields[step].annotation) or record
    return [field.alias or name for name, field in record.model_fields.items()]


def _record_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_record_in, get_args(annotation))), None)

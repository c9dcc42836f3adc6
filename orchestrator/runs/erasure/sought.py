"""The id that is sought, and the ways in which a store can spell it."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.errors import InputError
from orchestrator.exact.arrays import Mask
from orchestrator.records.workflow_values import builtin
from orchestrator.tables.values.categories import respelled
from orchestrator.tables.values.cells import mask_of, matching

_EXACT_IN_FLOAT64, _EXACT_IN_FLOAT32 = 2**53, 2**24
_LONG = re.compile(r"-?\d{9,}")


@dataclass(frozen=True)
class Sought:
    text: str

    @classmethod
    def of(cls, id: object) -> "Sought":
        id = str(id) if isinstance(id, UUID) else builtin(id)
        if isinstance(id, bool) or not isinstance(id, int | float | str):
            raise InputError(f"An id is text or a number, not a {type(id).__name__}.")
        if isinstance(id, float) and not abs(id) < _EXACT_IN_FLOAT64:
            raise InputError(f"The id {id} is a float, which may have rounded it. Give it as text.")
        text = str(id).strip()
        if not text or text.encode(errors="replace").decode() != text:
            raise InputError("The id is empty, or is not valid Unicode.")
        return cls(respelled(pa.array([text], pa.large_string()))[0].as_py())

    @property
    def is_distinctive(self) -> bool:
        """Whether it means the id wherever it stands. 7 may be a month, and so may 2024-01."""
        has_letters = any(map(str.isalpha, self.text)) and self.text not in ("true", "false")
        return has_letters or bool(_LONG.fullmatch(self.text))

    @cached_property
    def number(self) -> int | None:
        """Its value, if a float32 holds that and no other whole number alike."""
        is_whole = re.fullmatch(r"0|-?[1-9][0-9]{0,7}", self.text)
        return int(self.text) if is_whole and abs(int(self.text)) < _EXACT_IN_FLOAT32 else None

    @property
    def _forms(self) -> set[str]:
        return {self.text, unicodedata.normalize("NFD", self.text)}

    def resembled_by(self, words: pa.Array) -> Mask:
        """Return which words are the id, or would be but for their leading zeros or their case."""
        cores = "|".join(re.escape(form.lstrip("0")) for form in self._forms)
        return matching(words, rf"(?i)^\s*0*({cores})(\.0+)?\s*$")

    def among(self, words: pa.Array) -> Mask:
        """Return which words are the id. 7.0 is 7, but 007 may be somebody else."""
        found = self.resembled_by(words)
        plain = respelled(pc.utf8_trim_whitespace(words.filter(found)))
        found[found.copy()] = mask_of(pc.equal(plain, self.text))
        return found

    def are_values(self, values: list[object]) -> Mask:
        """Return which of a filter's values select the id. A number has no zeros to compare."""
        words = pa.array(list(map(str, values)), pa.large_string())
        is_text = [isinstance(value, str) for value in values]
        return np.where(is_text, self.among(words), self.resembled_by(words))

    @cached_property
    def token(self) -> re.Pattern[str]:
        """Finds it within a text, also as SQL or a partition's folder would write it."""
        spellings = {*self._forms, self.text.replace("'", "''"), quote(self.text, safe="")}
        anyhow = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        return re.compile(rf"(?<![^\W_])({anyhow})(?![^\W_])")

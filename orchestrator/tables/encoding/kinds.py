"""Deciding how a column is stored, from its role and from what its cells hold."""

from orchestrator.records.schema import TEXT_ROLES, Kind, Role
from orchestrator.records.workflow import Data, Split
from orchestrator.tables.columns import Columns
from orchestrator.tables.encoding.order import kept_kind


def stored_kind(name: str, role: Role, data: Data, split: Split | None, columns: Columns) -> Kind:
    if role in ("weight", "base_margin", "exposure"):
        return "number"
    column, _ = columns.position(name) or (name, 0)
    if role in ("id", "group") or any(n in (data.categorical or []) for n in (name, column)):
        return "category"
    if role in TEXT_ROLES:
        return kept_kind(name, split, columns)
    return columns.kind(name)

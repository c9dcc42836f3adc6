"""What a verdict has beyond itself when it comes from `report`."""

from dataclasses import asdict, dataclass, field
from typing import Any

from orchestrator.results.assessment import ModelValidation
from orchestrator.results.view import HasNotebookView


@dataclass(frozen=True)
class Reportable(HasNotebookView):
    page: str | None = field(default=None, kw_only=True, compare=False, repr=False)
    """Where `report` wrote its page."""
    validation: ModelValidation | None = field(
        default=None, kw_only=True, compare=False, repr=False
    )
    """The figures on that page, if it has any."""

    def summary(self) -> dict[str, Any]:
        """Return the fields that the command prints with `--json`."""
        fields = asdict(self)
        own = {name: fields.pop(name) for name in ("page", "validation")}
        return fields | own if self.page else fields

"""What is wrong with a column of a training table."""

from orchestrator.records.base import Record


class Finding(Record):
    """A reason to refuse a feature that was not chosen, or a label."""

    column: str
    text: str
    """The cause and the remedy."""
    bins: int | None = None
    """If it matters only to fine enough bins, the least such `max_bin`."""
    chosen_by: str | None = None
    """The settings by which to train on the column all the same. A label has none."""

    def holds(self, max_bin: int) -> bool:
        return max_bin >= (self.bins or 0)

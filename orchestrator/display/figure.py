"""A chart as a result of its own: shown by a notebook, and saved as a file."""

from dataclasses import dataclass

from orchestrator.records.locations import Location, absolute, parent
from orchestrator.store.folder import Folder


@dataclass(frozen=True)
class Figure:
    """An SVG picture that a notebook shows, and that can be saved."""

    svg: str

    def _repr_svg_(self) -> str:
        return self.svg

    def save(self, file: Location) -> None:
        """Write the picture to an .svg file."""
        path = absolute(file)
        Folder(parent(path)).write(path.rpartition("/")[2], self.svg.encode())

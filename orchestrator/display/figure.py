"""A chart as a result of its own: shown by a notebook, and saved as a file."""

from dataclasses import dataclass

from orchestrator.display.notebook.frame import picture
from orchestrator.records.locations import Location, absolute, parent
from orchestrator.store.folder import Folder


@dataclass(frozen=True, repr=False)
class Figure:
    """An SVG picture that a notebook shows, and that can be saved."""

    svg: str

    def __repr__(self) -> str:
        return f"<Figure: {len(self.svg):,} characters of SVG>"

    def _repr_html_(self) -> str:
        """Give an image, which Jupyter shows also in a notebook that it does not trust."""
        return str(picture(self.svg))

    def _repr_svg_(self) -> str:
        return self.svg

    def save(self, file: Location) -> None:
        """Write the picture to an .svg file."""
        path = absolute(file)
        Folder(parent(path)).write(path.rpartition("/")[2], self.svg.encode())

"""Making Matplotlib figures, and writing them to files.

Matplotlib is imported only when a figure is made, and comes with the `plot` extra. Figures are made
without pyplot, so no window opens and no global state changes.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from thalweg._runtime._checks import requires_extra
from thalweg.backends._atomic import atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Destination = str | os.PathLike[str] | None  # Where to save a figure, if anywhere.


def check_can_draw(path: Path) -> None:
    """Raise if Matplotlib is missing or cannot write this format, before any long computation."""
    _file_format(new_figure(1, 1), path)


def new_figure(width: float, height: float) -> "Figure":
    """An empty figure of this size in inches."""
    with requires_extra("matplotlib", "Plots", extra="plot"):
        from matplotlib.figure import Figure
    return Figure((width, height), layout="constrained")


def _file_format(figure: "Figure", path: Path) -> str:
    """The format that the path's suffix names. Without a suffix it is PNG."""
    name = path.suffix.lower().removeprefix(".") or "png"
    if name not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"{path} does not name a kind of picture: end it in .png, .svg or .pdf.")
    return name


def save_figure(figure: "Figure", path: Destination) -> "Figure":
    """Write the figure to `path` unless that is None, and return the figure."""
    if path is not None:
        file_format = _file_format(figure, Path(path))
        with atomic_write(path) as file:
            figure.savefig(file, format=file_format)
    return figure

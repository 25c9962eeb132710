"""Where a command may write: never over an input, nor over a file of another kind.

The checks run before the work, so that a long fit does not fail at its end. The predicates at the
bottom recognise the kinds of file that a command may replace.
"""

import errno
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import safetensors

from thalweg.backends._atomic import is_stream
from thalweg.formats._folders import files_in, would_be_read

Inputs = Sequence[str | Path | None]  # Files, folders or "-". None is for a flag not given.

_HEAD_BYTES = 2**16  # Only this much of a text file is read to recognise it.
_NUMBER = re.compile(rb"-?\d+(\.\d+)?(e[-+]\d+)?")  # A number as the C language's printf writes it.
# How PNG, PDF, SVG and PostScript files begin.
_PICTURE_STARTS = b"\x89PNG", b"%PDF", b"<?xml", b"%!PS"
_PICTURE_BYTES = 2**24  # More than any plot of `compare` takes.


def files_among(inputs: Inputs) -> list[str]:
    """List the inputs' paths, with a folder's tables in its place and /dev/stdin for "-"."""
    files = []
    for path in (str(each) for each in inputs if each):
        if path == "-":
            files.append("/dev/stdin")
        elif os.path.isdir(path):
            files += files_in(path)
        else:
            files.append(path)
    return files


def check_writable(output: Path, inputs: Inputs) -> None:
    """Refuse an output that is an input or a folder, or that cannot be written."""
    if str(output) == "-":
        raise ValueError("A model or a picture needs a file's name, not -.")
    check_is_no_input(output, inputs)
    if output.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), output)
    check_outside_folders(output, inputs)
    if not output.exists() and not os.access(output.parent, os.W_OK):
        raise ValueError(f"{output.parent} is not a folder that can be written to.")
    if output.is_file() and not os.access(output, os.W_OK):  # Renaming over it would succeed.
        raise ValueError(f"{output} is read-only: write to another file.")


def check_is_no_input(output: Path, inputs: Inputs) -> None:
    """Refuse an output that is one of the inputs, under any name or link."""
    if not output.is_file():
        return
    for path in filter(os.path.exists, files_among(inputs)):
        if output.samefile(path):
            raise ValueError(f"{output} is also an input: write to another file.")


def check_outside_folders(output: Path, inputs: Inputs) -> None:
    """Refuse an output inside an input folder, where the next command would take it for data."""
    for folder in inputs:
        # False for a file, and for a name that starts with _ or a dot.
        if folder and would_be_read(output, folder):
            raise ValueError(
                f"{output} is inside {folder}, all of whose files are read as data: write "
                "outside that folder, or start the name with _."
            )


def check_replaceable(output: Path, kind: str, is_of_kind: Callable[[Path], bool]) -> None:
    """Refuse to replace a file unless it `is_of_kind`, or is empty as from mktemp.

    If the user forgets the output's name, the shell expands `-o part*.csv` so that the first data
    file is the output. `kind` says in words what may be replaced. A stream, such as a pipe or a
    device, is always allowed.
    """
    if is_stream(output) or not output.exists() or output.stat().st_size == 0:
        return
    if not is_of_kind(output):
        raise ValueError(
            f"{output} exists and is not recognised as {kind}, so it is not overwritten: "
            "name another file, or delete this one first."
        )


def is_model(path: Path) -> bool:
    """Whether it is a safetensors file with thalweg's header."""
    # Raise any OSError here, since safetensors' own errors do not name the cause.
    path.open("rb").close()
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return "thalweg" in (file.metadata() or {})
    except safetensors.SafetensorError:
        return False


def is_liblinear_model(path: Path) -> bool:
    """Whether the file begins as LIBLINEAR's model files do."""
    return _read_head(path, 64).startswith(b"solver_type ")


def are_liblinear_predictions(path: Path) -> bool:
    """Whether the file has a number on each line, or else starts with a line of labels."""
    head = _read_head(path, _HEAD_BYTES)
    if head.startswith(b"labels "):
        cells = head.partition(b"\n")[0].split()[1:]
    else:
        cells = head.splitlines()
    if len(head) == _HEAD_BYTES:
        cells = cells[:-1]  # The last cell may have been cut short.
    return bool(cells) and all(map(_NUMBER.fullmatch, cells))


def is_plot(path: Path) -> bool:
    """Whether it is a picture with Matplotlib's address in it, unlike a photograph or a paper."""
    content = _read_head(path, _PICTURE_BYTES)
    return content.startswith(_PICTURE_STARTS) and b"matplotlib.org" in content


def _read_head(path: Path, n_bytes: int) -> bytes:
    with path.open("rb") as file:
        return file.read(n_bytes)

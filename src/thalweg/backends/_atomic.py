"""Writing a file so that a crash or a full disk leaves the earlier one intact.

The content goes to a temporary file in the same folder, which is synced and then renamed over the
target. Models, checkpoints, plots and the command line's outputs are all written in this way.
"""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import BinaryIO

from thalweg.backends._permissions import derived_file_mode

# Paths that name an open file descriptor. After a shell's redirection they lead to a regular file,
# which must still be treated as a stream.
_DESCRIPTOR_PATHS = "/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/"
_OWNER_ONLY = 0o600
# The files that new outputs are derived from, as set by `as_private_as`.
_SOURCES: ContextVar[Sequence[str]] = ContextVar("sources", default=())


@contextlib.contextmanager
def as_private_as(sources: Sequence[str]) -> Iterator[None]:
    """In this block, only those who can read all the sources can read `atomic_write`'s new files.

    The sources are the paths of the files that the outputs are derived from, such as training data.
    """
    token = _SOURCES.set(sources)
    try:
        yield
    finally:
        _SOURCES.reset(token)


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether the path is a pipe, a device or a file that the shell has opened."""
    if os.fspath(path).startswith(_DESCRIPTOR_PATHS):
        return True
    return os.path.exists(path) and not os.path.isfile(path)


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a new file that takes the place of `path` if the block ends without an exception.

    It gets the permissions of the file that it replaces. A stream cannot be replaced, and is
    appended to instead.
    """
    if is_stream(path):
        with open(path, "ab") as file:
            yield file
        return
    target = Path(path).resolve()  # Write through a symbolic link, not over it.
    temporary = target.with_name(f".thalweg-{secrets.token_hex(8)}.tmp")
    try:
        replaced = target.stat() if target.exists() else None
        # Permissions are checked only when a file is opened, so the temporary file must never allow
        # more than the final one will. A new file is no more readable than its sources.
        mode = _OWNER_ONLY if replaced else derived_file_mode(_SOURCES.get(), target.parent)
        with open(temporary, "xb", opener=partial(os.open, mode=mode)) as file:
            if replaced:
                _copy_permissions(replaced, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        # An error about some other file comes from the caller's block. Any other is reported
        # under `path`, since the user does not know the temporary file.
        if error.filename not in (None, os.fspath(temporary), os.fspath(target.parent)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def _copy_permissions(replaced: os.stat_result, path: Path) -> None:
    """Give `path` the group and the mode of the file that it will replace.

    One group's rights must not pass to another. So if the group cannot be set, the file's own group
    gets only the rights that everyone has.
    """
    mode = stat.S_IMODE(replaced.st_mode)
    if path.stat().st_gid != replaced.st_gid:
        try:
            os.chown(path, -1, replaced.st_gid)  # -1 leaves the owner as it is.
        except OSError:
            rights_of_others = mode & stat.S_IRWXO
            mode = (mode & ~stat.S_IRWXG) | (rights_of_others << 3)  # Into the group's bits.
    path.chmod(mode)

"""Writing a file so that a crash or a full disk leaves the earlier one intact."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a new file that takes the place of `path` once the block has ended well."""
    if Path(path).exists() and not Path(path).is_file():  # A pipe or a device must stay one.
        with open(path, "wb") as file:
            yield file
        return
    target = Path(path).resolve()  # Write through a symbolic link, not over it.
    draft = target.with_name(f".thalweg-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()

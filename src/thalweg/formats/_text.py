"""A whole file's content, plain or compressed."""

import io
import os

from xopen import xopen


def read_bytes(source: str | os.PathLike[str]) -> tuple[str, bytes]:
    """The name to call it by, and what it holds. "-" is standard input."""
    name = "standard input" if source == "-" else os.fspath(source)
    with xopen(source, "rb", threads=0) as file:
        try:
            return name, file.read()
        except Exception as error:  # Every decompressor has its own kinds.
            raise ValueError(f"{name} is damaged or cut short: {error}.") from error


def decoded(name: str, content: bytes, encoding: str) -> str:
    """With LF for every kind of line end."""
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding).read().removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f"The encoding {encoding!r} is unknown.") from None
    except UnicodeError:
        raise ValueError(
            f"{name} is not {encoding} text: save it as that, or give --encoding."
        ) from None

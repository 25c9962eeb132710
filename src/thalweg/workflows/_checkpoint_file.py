"""Reading and writing the file of a `checkpoint`, which docs/checkpoints.md specifies.

It is a safetensors file with a record for each optimisation problem of a fit. The tensor "K.N" is
the Nth array of the Kth record. The rest is JSON in the metadata: the release that wrote the file,
a checksum, and each record's fingerprint and state. The state's key there is "standing".
"""

import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.numpy

import thalweg
from thalweg.backends._atomic import atomic_write
from thalweg.workflows._fingerprint import Fingerprint
from thalweg.workflows._packing import PackedState

_HEADER_KEY = "thalweg-checkpoint"
# What reading a header of the wrong form can raise.
_MALFORMED = KeyError, TypeError, ValueError, AttributeError, RecursionError


class Record(NamedTuple):
    """One optimisation problem, and how far its solver has got."""

    fingerprint: Fingerprint  # A short description, by which a rerun recognises the problem.
    state: PackedState  # The solver's state, as a JSON tree and the arrays that it refers to.


def write_checkpoint(path: Path, records: Sequence[Record]) -> None:
    """Replace the file atomically by one with these records."""
    arrays = {
        f"{k}.{n}": array
        for k, record in enumerate(records)
        for n, array in enumerate(record.state.arrays)
    }
    problems = [
        {**fingerprint._asdict(), "standing": state.tree, "n_arrays": len(state.arrays)}
        for fingerprint, state in records
    ]
    header = {"written_by": thalweg.__version__, "crc32": _checksum(records), "problems": problems}
    content = safetensors.numpy.save(arrays, {_HEADER_KEY: json.dumps(header)})
    with atomic_write(path) as file:
        file.write(content)


def read_checkpoint(path: Path) -> list[Record]:
    """The file's records. A missing file has none, nor has an empty one, such as mktemp makes.

    Anything but an intact checkpoint of this release raises a ValueError.
    """
    if not path.exists():
        return []
    if not path.is_file():
        raise ValueError(f"{path} is a folder, a pipe or a device, but a checkpoint is a file.")
    if path.stat().st_size == 0:
        return []
    path.open("rb").close()  # If it cannot be opened, safetensors' own error does not say why.
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[_HEADER_KEY])
            release = header["written_by"]
            checksum = header["crc32"]
            records = [_read_record(file, k, each) for k, each in enumerate(header["problems"])]
    except (safetensors.SafetensorError, *_MALFORMED) as error:
        raise ValueError(
            f"{path} is not a thalweg checkpoint, or is cut short: name another file."
        ) from error
    if release != thalweg.__version__:  # The solvers' state may change from release to release.
        raise ValueError(f"{path} is a checkpoint of thalweg {release}: use that, or delete it.")
    if checksum != _checksum(records):
        raise ValueError(f"{path} is a damaged checkpoint: delete it to start afresh.")
    return records


def _read_record(file: Any, k: int, problem: dict[str, Any]) -> Record:
    """The Kth record, from the open safetensors file and the record's entry in the header."""
    arrays = [file.get_tensor(f"{k}.{n}") for n in range(problem["n_arrays"])]
    fingerprint = Fingerprint(problem["settings"], problem["numbers"])
    return Record(fingerprint, PackedState(problem["standing"], arrays))


def _checksum(records: Sequence[Record]) -> int:
    """Return a CRC-32 of the records.

    It covers the arrays' shapes too, since the compiled code that will read them checks no bounds.
    """
    checksum = 0
    for fingerprint, (tree, arrays) in records:
        layout = json.dumps([fingerprint, tree, [(a.shape, a.dtype.name) for a in arrays]])
        checksum = zlib.crc32(layout.encode(), checksum)
        for array in arrays:
            checksum = zlib.crc32(array.ravel().data, checksum)
    return checksum

"""From the flags of `train` and `compare` to an estimator's arguments.

Flags go by their Python names here, as `max_iter` for --max-iter. Most are an argument of the same
name and value. This module knows the exceptions.
"""

import contextlib
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from thalweg.base._settings import SEARCHES
from thalweg.formats._fields import read_numbers
from thalweg.formats._lines import read_text

Flags = Mapping[str, Any]

# These flags set fields of the loss object.
LOSS_SETTINGS = "epsilon", "delta", "quantile", "power"
# The estimator's argument for each flag that has another name.
ARGUMENTS = {
    "intercept": "fit_intercept",
    "balanced": "class_weight",
    "lower": "bounds",
    "upper": "bounds",
    "taxonomy": "parents",
    "label_names": "parents",
    "patience": "n_iter_no_change",
    "landmarks": "n_landmarks",
    "centers": "n_centers",
    "clusters": "n_clusters",
    "starts": "n_init",
    "threads": "n_jobs",
    "seed": "random_state",
    **dict.fromkeys(LOSS_SETTINGS, "loss"),
}


def flag_for(name: str) -> str:
    """Spell a flag's Python name as the user types it."""
    return "-C" if name == "C" else f"--{name.replace('_', '-')}"


def files_named(flags: Flags) -> list[Path]:
    """List the input files that an estimator's flags name, such as a template."""
    return [value for value in flags.values() if isinstance(value, Path)]


def parse_arguments(given: Flags, encoding: str) -> dict[str, Any]:
    """Turn the given flags, other than `LOSS_SETTINGS`, into arguments.

    `encoding` is that of a template's file.
    """
    values = {
        ARGUMENTS.get(flag, flag): value
        for flag, value in given.items()
        if flag not in LOSS_SETTINGS
    }
    # For each argument whose value is not simply its flag's, the function that converts it.
    parsers: dict[str, Callable[[Any], Any]] = {
        "penalty": lambda text: None if text.lower() == "none" else text,
        "threshold": lambda text: None if text.lower() == "none" else text,
        "C": lambda text: _parse_C("-C", text),
        "bias_C": lambda text: _parse_C("--bias-C", text),
        "hidden": lambda text: _parse_numbers("--hidden", text),
        "class_shares": lambda text: _parse_numbers("--class-shares", text),
        "unlabeled": parse_label,
        "class_weight": lambda _: "balanced",
        "bounds": lambda _: (given.get("lower"), given.get("upper")),
        "costs": read_numbers,  # A matrix, from the file that the flag names.
        "order": lambda text: [parse_label(level.strip()) for level in text.split(",")],
        "template": lambda path: read_text(path, encoding)[1],  # The file's text, without its name.
    }
    return values | {name: parse(values[name]) for name, parse in parsers.items() if name in values}


def parse_label(text: str) -> int | float | str:
    """Read a label as a data file's would be read: as a number, or failing that as text."""
    with contextlib.suppress(ValueError):
        number = float(text)
        if math.isfinite(number):
            return int(number) if number.is_integer() else number
    return text


def _parse_C(flag: str, text: str) -> float | str:
    """Read the value of -C or --bias-C, which is a number or "auto"."""
    try:
        return text if text in SEARCHES else float(text)
    except ValueError:
        raise ValueError(f"Invalid value for '{flag}': {text!r} is not a number or auto.") from None


def _parse_numbers(flag: str, text: str) -> tuple[Any, ...]:
    """Read a list of numbers, such as "64,32"."""
    numbers = tuple(map(parse_label, text.split(",")))
    if any(isinstance(number, str) for number in numbers):
        raise ValueError(f"Invalid value for '{flag}': {text!r} is not numbers parted by commas.")
    return numbers

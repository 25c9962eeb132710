"""Rewording the library's errors and warnings for the command line.

They name Python's arguments, and here must name the flags: "raise max_iter" becomes "raise
--max-iter", and "penalty='l1'" becomes "--penalty l1". Many arguments are ordinary words too, such
as "order", and those are reworded only where the sentence shows that the argument is meant.
"""

import re
from collections.abc import Collection

from thalweg.cli._arguments import ARGUMENTS, flag_for

# The arguments whose flag is the same name, with dashes.
_SAME_NAMES = (
    "C bias_C activation cache class_shares costs cv degree delta device early_stopping epsilon "
    "form gamma hidden impute index_base kernel l1_ratio loss max_iter max_time memory min_count "
    "multiclass nu offset order pairs penalty power probability qid quantile rank scoring solver "
    "standardize template threshold tol unlabeled unlabeled_weight"
)

# The flag for each argument, as "--threads" for "n_jobs". `ARGUMENTS` maps the other way, for the
# names that differ. `flag_for` spells "max_iter" as "--max-iter".
_FLAGS = {argument: flag_for(name) for name, argument in ARGUMENTS.items()}
_FLAGS |= {name: flag_for(name) for name in _SAME_NAMES.split()}
_FLAGS |= {"sample_weight": "--weight", "parents": "--taxonomy", "bounds": "--lower and --upper"}
# The arguments without an underscore that no message uses as an ordinary word.
_NEVER_PROSE = {"qid", "tol", "cv", "impute", "standardize", "gamma"}

_QUOTED = r"""(?<!\w)(?:'[^']*'|"[^"]*")(?!\w)"""  # A cell, a label or a column of the user's.
# The value in name=value: quoted text, a list, a word or a number, or three dots.
_VALUE = r"""'[^']*'|"[^"]*"|\[[^\]]*\]|\w+(?:[-+.,]\w+)*|-\d+|\.\.\."""
_ASSIGNMENT = rf"=(?P<value>{_VALUE})|=(?=[,.;])"  # The value may be left open: "give order=."
# Quoted text, or else a name with any value, unless it is part of a path or an address.
_TOKEN = re.compile(
    rf"{_QUOTED}|(?<![\w/.-])`?(?P<name>\w+)(?:{_ASSIGNMENT})?`?(?![\w/=-]|\.\w|:\S)"
)
# An ordinary word names an argument after a verb of advice, as in "give order", or before "must" at
# the start of the message, as in "order must".
_ADVISED = re.compile(r"\b(give|pass|raise|lower|leave|needs)( \S+ or)? $", re.IGNORECASE)
_MUST = re.compile(r" must\b")


def with_flags(message: str, typed: Collection[str] = ()) -> str:
    """Reword a message. What is quoted stays, and so does a word that the user `typed`."""

    def respelled(token: re.Match[str]) -> str:
        name = token["name"]
        if name not in _FLAGS or token[0] in typed:
            return token[0]
        if token["value"] is not None:
            return _flag_with_value(name, token["value"])
        # The last test finds a name in backticks.
        is_code = "_" in name or name in _NEVER_PROSE or token[0] != name
        is_advised = _ADVISED.search(message, 0, token.start())
        is_subject = token.start() == 0 and _MUST.match(message, token.end())
        if is_code or is_advised or is_subject:
            return _FLAGS[name]
        return token[0]

    return _TOKEN.sub(respelled, message)


def _flag_with_value(name: str, value: str) -> str:
    """Spell Python's `name=value` as it is typed on the command line."""
    flag = _FLAGS[name]
    value = re.sub(r"""['"\[\] ]""", "", value)
    if value == "True" or name == "class_weight":  # --balanced, for class_weight, is a switch too.
        return flag
    if value == "False":
        return flag.replace("--", "--no-")
    if value == "None" and name != "penalty":
        return f"no {flag}"
    return f"{flag} {value.replace('None', 'none')}"

"""CoNLL-2000's usual features, and a python-crfsuite program that uses them.

As a program it imports nothing else, so that its time and memory are the peer's own.
"""

import os
import sys
from pathlib import Path

import pycrfsuite

WORDS, CLASSES = 0, 1
WINDOWS = [
    *((WORDS, start, 1) for start in range(-2, 3)),
    *((WORDS, start, 2) for start in (-1, 0)),
    *((CLASSES, start, span) for span in (1, 2, 3) for start in range(-2, 4 - span)),
]
TEMPLATE = (
    "".join(
        f"U{k}:" + "|".join(f"%inside[{start + j},{column}]" for j in range(span)) + "\n"
        for k, (column, start, span) in enumerate(WINDOWS)
    )
    + "U:%outside[-1,0]\nU:%outside[1,0]\nB\n"
)


def sentences(path):
    """Each one's attributes, as the template makes them, and its tags."""
    for text in Path(path).read_text().strip().split("\n\n"):
        columns = list(zip(*map(str.split, text.splitlines()), strict=True))
        tokens = [[] for _ in columns[0]]
        for k, (column, start, span) in enumerate(WINDOWS):
            cells, prefix = columns[column], f"U{k}:"
            for t in range(max(0, -start), len(cells) - max(0, start + span - 1)):
                tokens[t].append(prefix + "|".join(cells[t + start : t + start + span]))
        tokens[0].append("U:_B-1")
        tokens[-1].append("U:_B+1")
        yield tokens, columns[-1]


class Trainer(pycrfsuite.Trainer):
    """It ends the process on reaching its goal, and is spared the writing of the model."""

    goal = 0.0

    def message(self, message):
        if (
            self.logparser.feed(message) == "iteration"
            and self.logparser.last_iteration["loss"] <= self.goal
        ):
            os._exit(0)


def train(data, model, goal=0.0, **settings):
    trainer = Trainer(params={"c2": 1.0, **settings})
    trainer.goal = goal
    for tokens, tags in data:
        trainer.append(tokens, tags)
    trainer.train(str(model))


def tag(path, model):
    (tagger := pycrfsuite.Tagger()).open(str(model))
    return [tagger.tag(tokens) for tokens, _ in sentences(path)]


if __name__ == "__main__":
    path, model, goal, form = sys.argv[1:]
    train(list(sentences(path)) if form == "held" else sentences(path), model, float(goal))
    sys.exit("CRFsuite stopped short of the goal.")

"""`--task ratings`: a factor model of the rating that a user gives to an item.

A rating is a number, or under a loss for labels one of the model's `levels_`. `predict` takes a
file of users and items, or with --top one of users, to whom it recommends items.

A task adapts one family of estimators to the command line. `ROLES` is ("user", "item", "target"),
and a model's `roles_` maps each to its column in the training file.
"""

from pathlib import Path
from typing import Any

import pyarrow as pa

from thalweg.cli import _output
from thalweg.cli._data import Data, ReadOptions
from thalweg.cli._earlier_predictions import RECOMMENDATION_HEADER, Expected
from thalweg.cli._output import Facts
from thalweg.cli._rating_files import ROLES, read_ratings
from thalweg.cli._writers import Block, native_labels
from thalweg.cli.tasks._task import PredictOptions, Task
from thalweg.workflows._metrics import compute_metrics


class RatingsTask(Task):
    """A `FactorModel`. Its X is an Arrow table with the columns "user" and "item"."""

    has_top = True  # `predict` takes --top.

    def read_training(
        self, source: str, held_out: str | None, options: ReadOptions
    ) -> tuple[Data, Data | None]:
        """Return the rows of the training file `source`, and those of `held_out` or None.

        The second is read by the first one's column names.
        """
        data = read_ratings(self.model, source, options, ROLES, training=True)
        if held_out is None:
            return data, None
        return data, read_ratings(self.model, held_out, options, ROLES, data.roles)

    def _read(self, files: list[str], options: ReadOptions, needed: tuple[str, ...]) -> Data:
        """Read the `needed` roles' columns for the fitted model.

        A model that was fitted in Python has no `roles_`, but may have a frame's names and numeric
        ids.
        """
        model = self.model
        source = self.only_file(files)  # It refuses several.
        frame_roles = dict(zip(ROLES, getattr(model, "feature_names_in_", ()), strict=False))
        data = read_ratings(model, source, options, needed, getattr(model, "roles_", frame_roles))
        X = data.X
        # The ids were read as text. Convert them if the model's own, `users_` or `items_`, are
        # numbers.
        for role, known in zip(X.column_names, (model.users_, model.items_), strict=False):
            if known.dtype.kind in "iuf":
                try:
                    numbers = X[role].cast(pa.from_numpy_dtype(known.dtype))
                except pa.ArrowInvalid as error:
                    raise ValueError(
                        f"The model's {role} ids are numbers, but {source}: {error}."
                    ) from None
                X = X.set_column(ROLES.index(role), role, numbers)
        return data._replace(X=X)

    def predict(
        self, files: list[str], options: ReadOptions, wanted: PredictOptions
    ) -> list[Block]:
        """Return what the command `predict` writes, as one `Block` of headings and rows.

        That is the ratings, unless `wanted` holds --top, --proba or --scores.
        """
        model = self.model
        if wanted.top:
            users = self._read(files, options, ("user",)).X["user"].unique().to_pylist()
            return [self._recommend(users, wanted.top)]
        X = self._read(files, options, ("user", "item")).X
        if wanted.proba:
            return [Block(self.column_names, model.predict_proba(X).tolist())]
        if wanted.scores:
            return [Block(["score"], model.decision_function(X)[:, None].tolist())]
        rows = model.predict(X)[:, None].tolist()
        levels = None
        if len(model.levels_):
            levels = native_labels(model.levels_)  # As Python's types, with 1.0 as 1.
            native = dict(zip(model.levels_.tolist(), levels, strict=True))
            rows = [[native[level]] for (level,) in rows]
        return [Block(["prediction"], rows, has_header=False, labels=levels)]

    def _recommend(self, users: list[Any], top: int) -> Block:
        """List the `top` items of each user, a row for each."""
        rows = []
        for user, (items, scores) in zip(users, self.model.recommend(users, top), strict=True):
            for item, score in zip(items.tolist(), scores.tolist(), strict=True):
                rows.append([user, item, score])
        return Block(RECOMMENDATION_HEADER, rows)

    @property
    def column_names(self) -> list[str]:
        """The headings of --proba: the levels as text. There are none for numeric ratings."""
        return _output.labels(self.model.levels_)

    def expected_output(self) -> Expected:
        """Describe the headers and cells that this model's predictions can have.

        `predict` overwrites an existing file only if it matches, and so holds earlier predictions.
        """
        expected = super().expected_output()
        expected.headers.append(RECOMMENDATION_HEADER)
        if roles := getattr(self.model, "roles_", None):
            expected.inputs = {roles["user"], roles["item"]}  # A file with these columns is data.
        return expected

    def evaluate(self, files: list[str], options: ReadOptions, source: str, path: Path) -> Facts:
        """Return the metrics by name, for one file. `source` and `path` are unused here."""
        data = self._read(files, options, ROLES)
        return compute_metrics(self.model, data.X, data.y)

    def describe_data(self, X: Any) -> str:
        """Say in a line, for `train` to print, what the model was trained on."""
        model = self.model
        line = f"{len(X):,} ratings, {len(model.users_):,} users, {len(model.items_):,} items"
        if roles := getattr(model, "roles_", None):
            line += ", from the columns {target!r}, {user!r} and {item!r}".format(**roles)
        return line

    def describe_sizes(self) -> Facts:
        """Give the dimensions that `inspect` shows."""
        return {"n_users": len(self.model.users_), "n_items": len(self.model.items_)}

    def describe_weights(self, top: int) -> Facts:
        """Give any levels, for `inspect`. No weights are listed, so `top` is unused."""
        return {"levels": self.column_names} if self.column_names else {}

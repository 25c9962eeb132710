"""The default `Task`: a model of rows of features, which come from tables or LIBSVM files.

It serves any ordinary classifier or regressor as it is. Rows are encoded as they are read, a block
at a time, so they go to `model._without_encoding()`: a copy that takes encoded features.

A `Task` adapts a family of estimators to the command line. Encoding turns a table's columns into
numeric features. A column with a role holds no feature, but the target, the sample weights, the qid
(a ranker's query) or the offset (a known part of the score). A score is the model's raw output,
such as x·w + b. `Data` holds rows that were read, `Block` rows of predictions, and `Facts` results
to print.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils.validation import has_fit_parameter

from thalweg._runtime._cancellation import slices
from thalweg._runtime._checks import warn_user
from thalweg._runtime._types import Array
from thalweg.backends._datasets import open_on_disk, open_on_workers
from thalweg.base._classifier import Classifier
from thalweg.base._coefficients import stored_values
from thalweg.base._regressor import Regressor
from thalweg.base._rows import IN_MEMORY
from thalweg.base._top import FEW_CLASSES
from thalweg.base._with_terms import WithTerms
from thalweg.cli import _libsvm_inputs, _output
from thalweg.cli._data import Data, ReadOptions, count_rows, needs_targets
from thalweg.cli._earlier_predictions import top_header
from thalweg.cli._output import Facts
from thalweg.cli._writers import Block, native_labels
from thalweg.cli.tasks._task import PredictOptions, Task
from thalweg.formats._block_reader import BlockReader, chain_files
from thalweg.formats._corpus import format_from_name
from thalweg.matrix._grid_table import GridTable
from thalweg.workflows._metrics import compute_metrics

if TYPE_CHECKING:
    from thalweg.cli._table_inputs import TableReader

_NUMBER_BYTES = 32  # The memory that one float takes in a Python list.


class TabularTask(Task):
    """A model with a prediction for each row of features."""

    allows_unlabelled = False  # Whether a table's target may have empty cells.
    # A family whose settings list its classes, such as --order, overrides this with a method
    # `match_classes(cells, target, labels)`. It is called if a table's target is text, with the
    # table, the target's name and its distinct labels. It respells the settings as those labels.
    match_classes: Any = None

    # Reading.

    def read_training(
        self, source: str, held_out: str | None, options: ReadOptions
    ) -> tuple[Data, Data | None]:
        """Return the rows of the training file `source`, and those of `held_out` or None.

        Each is a table or a LIBSVM file. The second gets the first one's features.
        """
        if format_from_name(source):  # The name ends in .conllu or .crfsuite.
            raise ValueError(f"{source} is named as a file of sequences: give --task tagging.")
        self._check_roles(options)
        if options.roles.keys() == {"groups"} and needs_targets(self.model):
            raise ValueError("--groups names a table's column, and a table needs --target too.")
        if options.is_table(source):
            return self._table_reader(options).read_training(source, held_out)
        if getattr(self.model, "terms", "linear") != "linear":
            raise ValueError(f"--terms and --term need a table, but {source} is a LIBSVM file.")
        return _libsvm_inputs.read_training(self.model, source, held_out, options)

    def read_partitioned(
        self,
        files: list[str],
        options: ReadOptions,
        cache: Path | None,
        connect: Callable[[], Any] | None,
    ) -> Data:
        """Open training files that need not fit in memory, and return a handle to them as X.

        Their blocks go to the workers of the Dask client that `connect` returns. If it is None,
        they go to the folder `cache`, or to one next to the files.
        """
        self._check_roles(options)
        if "groups" in options.roles:
            raise ValueError(f"--groups {IN_MEMORY}.")
        if options.is_table(files[0]) and "target" not in options.roles:
            raise ValueError("A table needs --target, the name of the column to predict.")
        reader = BlockReader(
            options.index_base,
            options.encoding,
            options.roles,
            options.ignore,
            options.categorical,
            is_classifier(self.model),  # Whether the target holds labels.
            options.keeps_dates,
        )
        if connect:
            rows = open_on_workers(connect(), files, reader)
        else:
            rows = open_on_disk(files, reader, options.budget, cache)
        return Data(rows, None, roles=options.roles)  # The rows bring their own targets.

    def _check_roles(self, options: ReadOptions) -> None:
        """Refuse --offset or --qid if the model's `fit` does not take them."""
        for role, task in {"offset": "regression", "qid": "ranking"}.items():
            if role in options.roles and not has_fit_parameter(self.model, role):
                raise ValueError(f"--{role} applies only to --task {task}.")

    def _table_reader(self, options: ReadOptions) -> "TableReader":
        from thalweg.cli._table_inputs import TableReader  # Arrow takes a while to import.

        return TableReader(self.model, options, self.allows_unlabelled, self.match_classes)

    def _read_blocks(
        self, files: list[str], options: ReadOptions, labelled: bool
    ) -> Iterator[Data]:
        """Read blocks of the fitted model's encoded features, with their targets if `labelled`."""
        encoding = getattr(self.model, "encoding_", None)
        # The model needs a table if it was trained on one, and so has `roles_`, or if its encoding
        # expands categories or imputes.
        from_table = bool(
            getattr(self.model, "roles_", {}) or (encoding and not encoding.is_identity)
        )

        def read(file: str) -> Iterator[Data]:
            if options.is_table(file, from_table):
                return self._table_reader(options).read_for_model(file, labelled)
            return _libsvm_inputs.read_for_model(self.model, file, options, labelled)

        return chain_files(files, read)  # Each file's blocks in turn, skipping empty files.

    def _offsets(self, data: Data, options: ReadOptions, source: str) -> Array | None:
        """Find the rows' offsets, which a model that was fitted with some cannot do without."""
        if options.zero_offset:  # The user gave `--offset 0`.
            return np.zeros(data.X.shape[0])
        if data.offset is None and getattr(self.model, "with_offset_", False):
            raise ValueError(
                f"The model was fitted with an offset, but no column of {source} is known to hold "
                "it: give --offset COLUMN, or --offset 0 for the rate."
            )
        return data.offset

    # Predicting.

    def predict(
        self, files: list[str], options: ReadOptions, wanted: PredictOptions
    ) -> Iterator[Block]:
        """Yield the blocks for the command `predict` to write, as `wanted` asks.

        They hold probabilities under --proba, scores under --scores, and otherwise predictions.
        """
        # A row's predictions can take more memory than its features, so blocks are cut again.
        n_columns = 2 * wanted.top if wanted.top else max(len(self.column_names), 1)
        n_rows = options.budget.block_bytes // (_NUMBER_BYTES * n_columns) + 1
        for data in self._read_blocks(files, options, labelled=False):
            offsets = self._offsets(data, options, files[0])
            for rows in slices(data.X.shape[0], n_rows):
                X = data.X[rows]
                offset = None if offsets is None else offsets[rows]
                if wanted.top:
                    yield self._top(X, wanted.top)
                elif wanted.proba:
                    yield Block(self.column_names, self.probabilities(X).tolist())
                elif wanted.scores:
                    yield self.scores(X, offset)
                else:
                    yield self._outcomes(X, offset)

    def probabilities(self, X: Any) -> Any:
        """Compute what --proba writes for encoded rows: an array of rows × `column_names`."""
        return self.model._without_encoding().predict_proba(X)

    def scores(self, X: Any, offset: Array | None) -> Block:
        """Compute what --scores writes for encoded rows."""
        model = self.model._without_encoding()
        scores = model._scores(X) if offset is None else model._scores_with_offset(X, offset)
        names = self._score_names(scores.shape[1]) if scores.ndim > 1 else ["score"]
        return Block(names, scores.reshape(X.shape[0], -1).tolist())

    def _top(self, X: Any, k: int) -> Block:
        """Give each row's k best labels, each followed by its probability or its score."""
        labels, scores = self.model._without_encoding().predict_top(X, k)
        cells = np.empty((len(labels), 2 * labels.shape[1]), object)
        cells[:, ::2] = np.array(native_labels(labels.ravel()), object).reshape(labels.shape)
        cells[:, 1::2] = scores
        return Block(top_header(labels.shape[1]), cells.tolist())

    def _score_names(self, n_scores: int) -> list[str]:
        """Name each score after its class or its target. Two classes have only the second's."""
        return self.class_names[-n_scores:] or _output.target_names(n_scores)

    def _outcomes(self, X: Any, offset: Array | None) -> Block:
        """Predict each row's label, set of labels, or numbers."""
        model = self.model._without_encoding()
        if not hasattr(model, "classes_"):
            values = model.predict(X) if offset is None else model.predict(X, offset)
            names = _output.target_names(values.shape[1]) if values.ndim > 1 else ["prediction"]
            return Block(names, values.reshape(X.shape[0], -1).tolist(), has_header=False)
        labels = native_labels(model.classes_)
        if getattr(model, "multilabel_", None):  # It was fitted to sets of labels.
            marks = model._predict_indicator(X)  # A row has one cell, which lists its labels.
            by_row = np.split(marks.indices, marks.indptr[1:-1])
            rows = [[[labels[k] for k in codes]] for codes in by_row]
        else:
            # Each code is a position in `classes_`.
            rows = [[labels[k]] for k in model._predict_codes(X).tolist()]
        return Block(["prediction"], rows, has_header=False, labels=labels)

    # Evaluating.

    @property
    def predicts_from_scores(self) -> bool:
        """Whether all that the model predicts follows from `model._scores(X)`."""
        return isinstance(self.model, Classifier | Regressor)

    def evaluate(self, files: list[str], options: ReadOptions, source: str, path: Path) -> Facts:
        """Return the metrics by name. Messages call the files `source`, and the model `path`."""
        model = self.model._without_encoding()
        score = None
        if self.predicts_from_scores and len(self.class_names) <= FEW_CLASSES:
            # So that the files need not fit in memory, replace each block's features by its scores.
            # `model` is a copy, whose `_scores` then becomes the identity.
            score = self.model._without_encoding()._scores
            model._scores = np.asarray
        data = self.read_labelled(files, options, source, path, score)
        results = compute_metrics(model, data.X, data.y, data.qid, data.offset)
        if undefined := [name for name, value in results.items() if not np.isfinite(value)]:
            warn_user(f"These rows leave some metrics undefined: {', '.join(undefined)}.")
        return {name: results[name] for name in results if name not in undefined}

    def read_labelled(
        self,
        files: list[str],
        options: ReadOptions,
        source: str,
        path: Path,
        score: Callable[[Any], Array] | None = None,
    ) -> Data:
        """Read all the rows to evaluate on. With `score`, X holds its results for the features."""
        blocks = self._read_blocks(files, options, labelled=True)
        if score is not None:
            blocks = (block._replace(X=score(block.X)) for block in blocks)
        columns = zip(*(block[:-1] for block in blocks), strict=True)  # All fields but `roles`.
        data = self.prepare_evaluation(Data(*map(_concatenate, columns)), source)
        if hasattr(self.model, "classes_"):
            self.check_labels(data.y, source, path)  # It warns of labels that the model lacks.
        return data._replace(offset=self._offsets(data, options, source))

    def prepare_evaluation(self, data: Data, source: str) -> Data:
        """Let a family drop or complete the rows that its metrics are computed on."""
        return data

    # Describing.

    def describe_data(self, X: Any) -> str:
        """Say in a line, for `train`, what the model was fitted on. `_width` counts features."""
        line = f"{count_rows(X):,} rows, {self.model._width:,} features"
        if (encoding := self.model.encoding_) and encoding.shapes:
            n_pairs = sum(len(term.columns) > 1 for term in encoding.terms)
            line = f"{count_rows(X):,} rows, {len(encoding.terms):,} terms"
            line += f", with pairs: {n_pairs}" * bool(n_pairs)
        elif encoding:
            line += (
                f" from {len(encoding.linear_terms):,} numeric "
                f"and {len(encoding.text_columns):,} categorical columns"
            )
        if self.class_names:
            line += f", {len(self.class_names)} classes"
        return line

    def describe_sizes(self) -> Facts:
        """Give `inspect` the model's dimensions, and its LIBSVM file's first feature index."""
        facts = {"n_features": self.model._width, "index_base": self.model.index_base_}
        if hasattr(self.model, "coef_"):
            facts["n_nonzero"] = int(np.count_nonzero(stored_values(self.model.coef_)))
        return facts

    @property
    def has_terms(self) -> bool:
        model = self.model
        is_sum = isinstance(model, WithTerms) and getattr(model, "multiclass_", None) != "tree"
        return is_sum and model.encoding_ is not None and model.encoding_.knows_spread

    def describe_weights(self, top: int) -> Facts:
        """Give `inspect` the `top` largest entries of `coef_`, and any standard errors."""
        model = self.model
        if not hasattr(model, "coef_"):
            return {}
        facts: Facts = {}
        if self.has_terms:
            importances = list(model.term_importances().items())[:top]
            facts["terms"] = [{"term": name, "importance": size} for name, size in importances]
            if model.encoding_.shapes:  # The weights of single knots say little.
                return facts
        coef = model.coef_ if model.coef_.ndim == 2 else model.coef_[None]  # Scores × features.
        names = model._known_feature_names()  # None if X had none. The file's indices then serve.
        score_names = self._coef_row_names(coef.shape[0])
        score_heading = "class" if hasattr(model, "classes_") else "target"
        largest = []
        for k, j, weight in _largest_entries(coef, top):
            row = {"feature": j + (model.index_base_ or 0) if names is None else names[j]}
            if model.coef_.ndim == 2:
                row[score_heading] = score_names[k]
            largest.append(row | {"weight": weight})
        facts["largest_weights"] = largest
        if getattr(model, "standard_errors_", None) is not None:
            facts["summary"] = self._summary()
        return facts

    def _coef_row_names(self, n_rows: int) -> list[str]:
        """Name each row of `coef_`. In a tree of labels, some are for nodes above the labels."""
        if getattr(self.model, "multiclass_", None) != "tree":
            return self._score_names(n_rows)
        return [f"node {k}" for k in range(n_rows - len(self.class_names))] + [
            self.class_names[code] for code in self.model.leaf_codes_
        ]

    def _summary(self) -> list[Facts]:
        """Give each weight's estimate, standard error, p-value and confidence interval."""
        table = self.model.summary()
        columns = {
            "estimate": table.estimates,
            "standard_error": table.standard_errors,
            "p": np.nan_to_num(table.p_values, nan=1.0),
            "lower": table.lower,
            "upper": table.upper,
        }
        return [
            {"name": name} | {key: float(column[k]) for key, column in columns.items()}
            for k, name in enumerate(table.names)
        ]


def _largest_entries(coef: Any, count: int) -> Iterator[tuple[int, int, float]]:
    """Yield the row, the column and the value of so many entries, the largest in size first."""
    if not isinstance(coef, np.ndarray):
        entries = coef.tocoo()
        for at in np.argsort(-np.abs(entries.data), kind="stable")[:count]:
            yield int(entries.row[at]), int(entries.col[at]), float(entries.data[at])
        return
    order = np.argsort(-np.abs(coef), axis=None, kind="stable")[:count]
    for k, j in zip(*np.unravel_index(order, coef.shape), strict=True):
        yield int(k), int(j), float(coef[k, j])


def _concatenate(parts: tuple[Any, ...]) -> Any:
    """Join one field of all blocks: arrays, sparse matrices, or None throughout."""
    if len({None if part is None else part.shape[1:] for part in parts}) > 1:
        raise ValueError(
            "The rows are not alike: some lack a label or a query id that others have."
        )
    if parts[0] is None or len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], GridTable):
        parts = tuple(part.tocsr() for part in parts)
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)

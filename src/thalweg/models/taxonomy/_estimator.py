"""`TaxonomyClassifier`: classes in a tree, which share the weights of the nodes above them.

The fit is one linear problem with a score for each node. Its coefficients V have a row for each
feature, a last row for the intercepts, and a column for each node. The classes' coefficients are
V·P, where the 0/1 matrix P, `Tree.paths`, marks the nodes on the path from a root to each class.

The base class runs `fit`: it checks the settings, encodes y as positions in `classes_`, gets the
problem from `_linear_problems`, solves it, and hands the solution to `_set_weights`. Other
classifiers solve several problems, so a solution is a list, `weights`. Here it is just [V].
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import field
from typing import Any

import numpy as np
from sklearn.utils.metaestimators import available_if

from thalweg._runtime._memory import check_pairs_memory
from thalweg._runtime._public import public
from thalweg._runtime._types import Array
from thalweg.base import _settings as settings
from thalweg.base._estimator import estimator_dataclass
from thalweg.base._rows import Rows
from thalweg.losses import Hinge, Logistic, Loss
from thalweg.losses._crammer_singer import CrammerSinger
from thalweg.losses._softmax import Softmax
from thalweg.matrix._matrix import Matrix
from thalweg.metrics._trees import path_to_root
from thalweg.models.linear._additive import AdditiveModel
from thalweg.models.linear._classifier import BaseLinearClassifier
from thalweg.models.linear._problems import Problem, Problems
from thalweg.models.taxonomy._loss import Hierarchy, Tree
from thalweg.optim._driver import Control


@public("thalweg")
@estimator_dataclass
class TaxonomyClassifier(BaseLinearClassifier, AdditiveModel):
    """Hierarchical classification, with a weight vector v for each node of a tree.

    A class's weights w are the sum of the v on its path from the root. The fit minimises

        Σ over nodes of R(v) + C·Σ weight·loss(the classes' scores x·w + b, y).

    The penalty and any bounds are on the nodes' weights, so that related classes stay alike.

    Parameters
    ----------
    loss : {"logistic", "hinge"}
        "logistic" is the multinomial loss. "hinge" is Crammer and Singer's, with the number of
        edges between two classes as their margin.
    parents : dict or None
        Each child's parent. A root is left out, or has the parent None or NaN. Any node may be a
        class. With None, every class is a root.

    Attributes
    ----------
    nodes_ : ndarray of shape (n_nodes,)
        The classes, followed by the other nodes above them.
    node_parents_ : ndarray of shape (n_nodes,)
        The position in `nodes_` of each node's parent, or -1 for a root.
    node_coef_ : ndarray of shape (n_nodes, n_features)
        Each node's weights v. `coef_` has the classes' sums of them.

    Examples
    --------
    >>> import thalweg as tw
    >>> parents = {"cat": "mammal", "dog": "mammal", "mammal": "animal", "hen": "animal"}
    >>> X = [[4, 0], [5, 0], [4, 4], [5, 4], [-4, 0], [-5, 0]]
    >>> y = ["cat", "cat", "dog", "dog", "hen", "hen"]
    >>> model = tw.TaxonomyClassifier(parents=parents).fit(X, y)
    >>> model.predict([[4, 5]]).tolist()
    ['dog']
    >>> model.nodes_.tolist()
    ['cat', 'dog', 'hen', 'mammal', 'animal']

    References
    ----------
    Cai and Hofmann (2004). Hierarchical document categorization with support vector machines.

    Dekel, Keshet and Singer (2004). Large margin hierarchical classification.
    """

    # The classes that `loss` may name. `_linear_problems` uses their multiclass forms.
    _losses = settings.by_name(Logistic, Hinge)
    _takes_custom_losses = False

    loss: str | Loss = field(default="logistic", kw_only=False)
    parents: Mapping[Any, Any] | None = None
    # These are fixed: the classes are always fitted together, and the tree sets their margins.
    multiclass: str = field(default="joint", init=False)
    costs: Any = field(default=None, init=False)

    @available_if(lambda self: self.predict_proba)  # It exists if `predict_proba` does.
    def predict_node_proba(self, X: Any) -> Array:
        """Estimate, for each node, the probability that the class is that node or lies below it.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_nodes)
            A column for each of `nodes_`.
        """
        return np.asarray(np.minimum(self.predict_proba(X) @ self._tree().paths.T, 1.0))

    def _check_settings(self) -> None:
        super()._check_settings()
        given = {} if self.parents is None else self.parents
        if not (
            isinstance(given, Mapping)
            and all(isinstance(parent, Hashable) for parent in given.values())
        ):
            raise ValueError(f"parents must be a dict from child to parent, not {given!r:.60}.")

    def _linear_problems(self, X: Matrix, rows: Rows, control: Control) -> Problems:
        """Build the one problem, whose loss first sums the nodes' scores into the classes'."""
        self._set_nodes()
        check_pairs_memory(len(self.nodes_), "nodes")  # The tree needs a nodes × nodes table.
        tree = self._tree()
        # `distances` counts the edges from each node to each class. The classes are the first
        # nodes, so those rows are the hinge's margins.
        hinge = CrammerSinger(tree.distances[: tree.n_classes], node_distances=tree.distances)
        loss = Hierarchy(Softmax() if self._is_logistic else hinge, tree)
        # The plan holds X, C times the sample weights, the loss, the penalty and the stopping
        # limits. A `Problem` adds a function that returns the targets, here `y.view`. The last
        # argument is the shape of one row's scores.
        plan = self._penalised_plan(X, rows.weights, loss, control, self.nodes_.shape)
        return plan, [Problem(rows.y.view)]

    def _set_nodes(self) -> None:
        """Set `nodes_` and `node_parents_` to the part of the tree at and above the classes."""
        classes = self.classes_.tolist()
        parents = self.parents or {}
        known = {*parents, *parents.values()}
        positions = {label: code for code, label in enumerate(classes)}
        for label in classes:
            if self.parents is not None and label not in known:
                raise ValueError(f"y has the label {label!r}, which is not a node in parents.")
        for label in classes:
            for node in path_to_root(label, parents):
                positions.setdefault(node, len(positions))
        self.nodes_ = np.fromiter(positions, object)
        self.node_parents_ = np.array(
            [positions.get(parents.get(node), -1) for node in positions], np.int64
        )

    def _tree(self) -> Tree:
        return Tree(self.node_parents_, len(self.classes_))

    def _table(self, weights: Sequence[Array]) -> Array:
        """Return [`coef_`, `intercept_`] side by side, with a row for each class: (V·P)ᵀ."""
        table: Array = (weights[0] @ self._tree().paths).T
        table[:, -1] -= table[:, -1].mean()  # A shift of all intercepts changes no loss.
        return table

    def _set_weights(self, weights: Sequence[Array]) -> None:
        """Set `node_coef_`, and through the base class and `_table`, `coef_` and `intercept_`."""
        super()._set_weights(weights)
        self.node_coef_ = np.ascontiguousarray(weights[0][:-1].T)

    def _weights(self) -> list[Array]:
        """Rebuild V for a warm start, with nodes' intercepts that add up to the classes'."""
        # Two classes keep only the difference of their intercepts, so the first counts as 0.
        # `path_inverse` is a matrix S with Pᵀ·S = I.
        intercepts = np.append(np.zeros(int(self._is_binary)), self.intercept_)
        return [np.vstack([self.node_coef_.T, self._tree().path_inverse @ intercepts])]

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """Check a loaded model's tree, and return the shapes that its arrays must have."""
        n_nodes = len(self.nodes_)
        links = self.node_parents_
        are_in_range = links.dtype.kind == "i" and np.isin(links, np.arange(-1, n_nodes)).all()
        if not are_in_range or n_nodes < len(self.classes_):
            raise ValueError("its nodes do not form a tree")
        parents = {node: parent for node, parent in enumerate(links.tolist()) if parent >= 0}
        for node in parents:
            path_to_root(node, parents)  # This refuses a cycle.
        shapes = {"node_parents_": (n_nodes,), "node_coef_": (n_nodes, self._width)}
        return super()._shapes() | shapes

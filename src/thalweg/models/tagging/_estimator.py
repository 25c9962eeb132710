"""`SequenceTagger`, and the steps that fit it. Its base class `ChainModel` has the predictions.

An attribute is a named sparse feature of a token, such as "the next word is 'of'". A pair is an
attribute with a tag. Only chosen pairs have a weight, and a `WeightLayout` says where those and the
transitions' weights lie in the solver's flat vector w.

The tokens of all sequences are laid end to end, and `edges` holds the index of each sequence's
first token, followed by the number of tokens. A tag's code is its position in `classes_`.

The inherited `fit` calls these methods in order. Each step gets the same record, `fit`.

1. `_check_settings` refuses bad parameters.
2. `_read` returns the checked sequences, which become `fit.rows`. Under early stopping,
   `fit.held_out` then gets the validation set, or some of those sequences.
3. `_prepare` returns their matrix, tag codes and `WeightLayout`, which become `fit.data`.
4. `_choose_C` sets `C_`.
5. `_build_problems` returns the solver's starting point, which carries its objective.
6. `_solve` minimises from there, and returns w.
7. `_store` turns w into the fitted attributes.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import field, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
from scipy import sparse

from thalweg import metrics
from thalweg._runtime._checks import as_seed, check_choice, check_positive
from thalweg._runtime._memory import FLOAT_BYTES, check_peak_memory
from thalweg._runtime._public import public
from thalweg._runtime._threads import Threads
from thalweg._runtime._types import Array
from thalweg.backends._partitioned import is_partitioned
from thalweg.base import _settings as settings
from thalweg.base._estimator import Fit, estimator_dataclass
from thalweg.base._folds import DEFAULT_FOLDS, Split, check_folds
from thalweg.base._peak_memory import weight_copies
from thalweg.base._rows import Rows
from thalweg.base._search_for_c import search_for_C, searching
from thalweg.formats._template import Template
from thalweg.formats._tokens import Attributes, split_sequences
from thalweg.models.tagging import _inputs as inputs
from thalweg.models.tagging._auto import SolvableChainObjective
from thalweg.models.tagging._cross_validation import Fold, warn_about_rare_tags
from thalweg.models.tagging._decoding import Decoder
from thalweg.models.tagging._distributed import PartitionedChains, open_blocks
from thalweg.models.tagging._fitted_chain import ChainModel
from thalweg.models.tagging._frames import align_frame_columns
from thalweg.models.tagging._losses import ChainHinge, ChainLikelihood, ChainLoss
from thalweg.models.tagging._objective import ChainObjective
from thalweg.models.tagging._shard import Chains, ChainShard
from thalweg.models.tagging._weights import WeightLayout
from thalweg.optim._catalogue import as_solver, check_applies
from thalweg.optim._driver import Control, Validation
from thalweg.optim._solver import Iterate
from thalweg.optim.batch._lbfgs import LBFGS, OWLQN
from thalweg.penalties import Penalty

# For each loss, what a setting of None stands for.
_DEFAULTS = {"crf": {"C": 1.0, "tol": 1e-4}, "hinge": {"C": 0.1, "tol": 2e-2}}
_AUTO_MEMORY = 6  # The steps that L-BFGS remembers when solver="auto" runs it on a chain.
_HINGE_COPIES = 21  # Copies of the weights in memory at the peak of a fit by Frank-Wolfe.


@public("thalweg")
@estimator_dataclass
class SequenceTagger(ChainModel[Chains | PartitionedChains, Iterate, Array]):
    """A linear-chain model that gives each token of a sequence a tag.

    A path of tags y has the score s(y): the sum of the weights of each token's attributes with its
    tag, a weight for each transition between tags, and one for the first tag. By default it is a
    conditional random field (CRF), which minimises

        R(w) + C·Σ weight·(log Σ over all paths y of exp s(y) - s(true path)).

    X is a list of sequences. A sequence is a list of tokens, each a dict of features or a list of
    their names; a dense or sparse array with a row for each token; or a pair of such a list and
    such an array. It may also be a list of words, or come from `read_sequences`, and then a
    template makes the attributes. y has a list of tags for each sequence.

    Parameters
    ----------
    loss : {"crf", "hinge"}
        "crf" is minus the logarithm of the true path's probability. "hinge" is the structured SVM,
        with a margin of 1 for each wrong tag.
    penalty : {"l2", "l1", "elasticnet"}, Penalty or None
        R(w): "l2" is ½‖w‖², "l1" is ‖w‖₁, and "elasticnet" mixes them.
    C : float, "auto" or None
        The weight of the loss, which is summed over sequences. None is 1, or 0.1 for "hinge".
        "auto" chooses it by cross-validation.
    l1_ratio : float
        The share of ‖w‖₁ in "elasticnet".
    tol : float or None
        The relative duality gap to reach. None is 1e-4, or 0.02 for "hinge", which converges
        slowly.
    pairs : {"seen", "all"}
        Which pairs of an attribute and a tag get a weight: those that occur in training, or all.
    min_count : int
        An attribute is left out unless at least this many tokens have it.
    template : str or None
        The text of a CRF++ template. With one, tokens are words or tuples of columns.
    cv : int, splitter or iterable
        For C="auto": a number of shuffled folds of sequences, a scikit-learn splitter, or pairs of
        training and held-out sequences' numbers.
    scoring : {"accuracy", "span_f1"}, callable or None
        The metric for held-out sequences, or a function of the true and the predicted lists of
        tags. None means the accuracy, except that a CRF chooses C by the held-out log-likelihood.
    warm_start : bool
        Whether to start from the previous fit, if that has the same tags. Attributes are matched
        by name.

    Attributes
    ----------
    C_ : float
        The C that was used.
    Cs_ : ndarray of shape (n_values,) or None
        With C="auto", the values that were tried, in rising order.
    cv_scores_ : ndarray of shape (n_values, n_folds) or None
        With C="auto", each fold's score at each of `Cs_`.

    Examples
    --------
    >>> import thalweg as tw
    >>> X = [["the", "dog", "barks"], ["a", "cat", "sleeps"]]
    >>> y = [["DET", "NOUN", "VERB"], ["DET", "NOUN", "VERB"]]
    >>> tw.SequenceTagger().fit(X, y).predict([["the", "cat", "barks"]])
    [['DET', 'NOUN', 'VERB']]

    References
    ----------
    Lafferty, McCallum and Pereira (2001). Conditional random fields: probabilistic models for
    segmenting and labeling sequence data.

    Taskar, Guestrin and Koller (2003). Max-margin Markov networks.
    """

    # The classes that `loss` may name. The inherited `_loss()` builds the chosen one.
    _losses = settings.by_name(ChainLikelihood, ChainHinge)
    _supports_out_of_core = True  # X may be partitioned, as on a Dask cluster.
    _row_name = "sequence"  # What error messages call one example.

    loss: str = field(default="crf", kw_only=False)
    penalty: str | Penalty | None = "l2"
    C: float | str | None = None
    l1_ratio: float = 0.5
    tol: float | None = None  # type: ignore[assignment]
    pairs: str = "seen"
    min_count: int = 1
    template: str | None = None
    cv: Any = DEFAULT_FOLDS

    # The settings.

    def _check_settings(self) -> None:
        check_choice("loss", self.loss, self._losses)  # First, since the defaults depend on it.
        super()._check_settings()
        self._penalty()  # Building it checks `penalty` and `l1_ratio`.
        settings.check_C(self._setting("C"))
        check_folds(self.cv)
        check_choice("pairs", self.pairs, ("seen", "all"))
        check_positive("min_count", self.min_count, whole=True)
        if not isinstance(self.template, str | None):
            raise ValueError(f"template must be a template's text or None, not {self.template!r}.")

    def _setting(self, name: str) -> Any:
        """Return `C` or `tol`, with None replaced by the loss's default."""
        given = getattr(self, name)
        return _DEFAULTS[self.loss][name] if given is None else given

    @property
    def _tol(self) -> Any:
        """The tolerance that the base class checks, and passes to the solver."""
        return self._setting("tol")

    def _chain_loss(self) -> ChainLoss:
        return cast(ChainLoss, self._loss())

    def _penalty(self) -> Penalty:
        return settings.as_penalty(self.penalty, self.l1_ratio)

    def _in_memory_only_settings(self) -> dict[str, bool]:
        """Map each setting that needs all data in memory to whether it is in use.

        The hinge's solver visits single sequences, which it cannot do on a cluster.
        """
        return {'loss="hinge"': self.loss == "hinge"}

    # The steps of a fit.

    def _read(self, given: Rows, fit: Fit) -> Rows:
        """Check the sequences. Those on a cluster stay there, as `PartitionedChains`."""
        if not (self._supports_out_of_core and is_partitioned(given.X)):
            return super()._read(given, fit)
        self._check_out_of_core(fit.has_validation_set)
        # `fit.resources` keeps the sequences on the workers until the fit ends.
        # `blocks` runs tasks on each partition, and `parts` refers to the partitions' raw data.
        blocks, parts = fit.resources.enter_context(open_blocks(given, self.n_jobs))
        chains = PartitionedChains(blocks, parts, self.template, self._setting("C"))
        self.columns_ = None  # Only data frames in memory have their columns' names recorded.
        self.template_, self.n_columns_ = chains.form  # Any template, and a token's width.
        self.classes_ = chains.classes
        self._lexicon = chains.lexicon  # Maps an attribute's name to its number.
        return Rows(chains, None)

    def _check_rows(self, given: Rows, training: bool) -> Rows:
        """Return X as `Attributes`, a sparse tokens × attributes matrix, and y as lists of tags.

        A row is a whole sequence. Training rows define the attributes, and a validation set is
        encoded by those. The result's `weights` are the sample weights that the objective uses: 1
        by default, and 0 for an empty sequence. Its `sample_weight` is what the user gave, or None.
        """
        if training:
            X, self.columns_ = align_frame_columns(given.X, None)
            attributes, self.template_, self.n_columns_ = inputs.learn_attributes(X, self.template)
            self._lexicon = attributes.lexicon
        else:
            attributes = self._attributes(given.X)
        edges = attributes.edges
        tags = inputs.flatten_tags("y" if training else "y_val", given.y, edges)
        weights = inputs.sequence_weights(given.weights, edges)
        return Rows(attributes, split_sequences(tags, edges), weights, sample_weight=given.weights)

    def _take(self, rows: Rows, chosen: Array) -> Rows:
        """Return the checked sequences at these indices, with their tags and sample weights."""
        return Rows(rows.X.take(chosen), [rows.y[i] for i in chosen], rows.weights[chosen])

    def _prepare(self, fit: Fit) -> Chains | PartitionedChains:
        """Encode the tags, choose which pairs get a weight, and return all that as `Chains`."""
        X = fit.rows.X
        if isinstance(X, PartitionedChains):
            X.layout = self._layout_from_counts(X.counts)
            return X
        tags = list(itertools.chain.from_iterable(fit.rows.y))
        token_weights = np.repeat(fit.rows.weights, np.diff(X.edges))
        self.classes_ = inputs.tag_classes(tags, token_weights > 0, X.edges)
        codes = inputs.tag_codes(tags, self.classes_)
        return Chains(X.rows, X.edges, codes, self._choose_pairs(X, codes, token_weights))

    def _choose_C(self, fit: Fit) -> None:
        """Set `C_`, by cross-validation if C is "auto".

        Another model may return its search's coefficients, as a start for the final fit. This one
        returns None, since each fold has its own pairs.
        """
        self.C_ = self._setting("C")
        self.Cs_ = self.cv_scores_ = None
        if not isinstance(self.C_, str):
            return
        splits = self._splits(self.cv, fit.rows)
        warn_about_rare_tags(self.classes_, splits, fit.data)
        # `control` has the folds' tolerance and limits. `expired()` says if the search must end.
        with searching(fit.control) as (control, expired):
            folds = [self._fold(fit.rows, fit.data.tags, split, control) for split in splits]
            # The log-likelihood, unlike accuracy, is smooth in C.
            is_smooth = folds[0].score is None
            span = folds[0].C_range()
            found = search_for_C(folds, span, is_smooth, fit.threads, expired, self.C_)
        self.C_, _, self.Cs_, self.cv_scores_ = found  # The folds' weights are dropped.

    def _build_problems(self, fit: Fit, start: Array | None, previous: Self | None) -> Iterate:
        """Build the one objective f, and return the solver's start: an `Iterate` at a point of f.

        The point has the coefficients of `previous`, the model to warm-start from, or else is
        `f.null`, w = 0. `start` is the result of `_choose_C`, and so is always None.
        """
        if isinstance(fit.data, PartitionedChains):
            f = fit.data.objective(self._chain_loss(), self._penalty(), self.C_)
        else:
            costs = settings.row_costs(self.C_, fit.rows.weights)
            f = self._objective(fit.data, costs, fit.threads)
        if previous is not None and np.array_equal(previous.classes_, self.classes_):
            return Iterate(f.at(previous._weights_for(self._lexicon, f.layout)))
        # `gap_guess` estimates f - min f. Infinity skips the costly test of convergence at w = 0.
        return Iterate(f.null, gap_guess=math.inf)

    def _solve(self, fit: Fit, problems: Iterate) -> Array:
        """Return the w that minimises the objective, or that scores best on held-out data.

        `problems` is the one starting `Iterate`. The inherited `_run` runs the solver from it under
        the tolerance and limits in `fit.control`, sets `report_`, and returns the best point.
        """
        held_out = fit.held_out
        if held_out is None:
            return self._run(problems, fit.control).w
        # Refuse a metric that is 0 for every model, since early stopping would see no progress.
        if self.scoring == "span_f1" and not metrics.span_f1(held_out.y, held_out.y):
            raise ValueError("span_f1 needs tags such as B-x, but the validation set has none.")
        if set(self.classes_.tolist()).isdisjoint(itertools.chain.from_iterable(held_out.y)):
            raise ValueError("None of the validation set's tags is in y.")
        score = partial(self._score_weights, held_out, fit.data.layout, n_jobs=self.n_jobs)
        validation = Validation(score, self.n_iter_no_change)
        return self._run(problems, replace(fit.control, validation=validation)).w

    def _store(self, fit: Fit, problems: Iterate, result: Array) -> None:
        """Set `coef_`, `transitions_` and `start_` from w, the `result`.

        For a cluster, also report the number of rounds of communication.
        """
        self._set_weights(fit.data.layout, result)
        if isinstance(fit.data, PartitionedChains):
            self.report_ = replace(self.report_, n_rounds=fit.data.blocks.n_rounds)

    # The weights and the objective.

    def _choose_pairs(self, attributes: Attributes, codes: Array, weights: Array) -> WeightLayout:
        """Lay out the weights, given each token's attributes, tag code and sample weight."""
        counts = inputs.pair_counts(attributes, codes, weights, len(self.classes_))
        return self._layout_from_counts(counts)

    def _layout_from_counts(self, counts: Any) -> WeightLayout:
        """Apply `min_count` and `pairs` to a sparse attributes × tags matrix of counts."""
        n_tags = len(self.classes_)
        is_frequent = counts.sum(axis=1)[:, None] >= self.min_count
        if self.min_count > 1 and not is_frequent.any():
            raise ValueError(f"No attribute occurs min_count={self.min_count} times.")
        if self.pairs == "all":
            self._check_memory(int(is_frequent.sum()) * n_tags)  # Even listing them may fail.
            chosen = is_frequent.repeat(n_tags, axis=1)
        else:
            chosen = counts * is_frequent
        chosen = sparse.csr_array(chosen)
        chosen.eliminate_zeros()

        has_transitions = True
        if self.template_:  # A template asks for them with a line "B".
            has_transitions = Template.parse(self.template_, self.n_columns_).transitions
        # The mask of transitions has a row for each previous tag, and one for a sequence's start.
        return inputs.build_layout(chosen, np.full((n_tags + 1, n_tags), has_transitions))

    def _check_memory(self, n_pairs: int) -> None:
        """Refuse a fit if memory cannot hold the solver's copies of the weights."""
        solver = as_solver(self.solver)
        if self.loss == "hinge" and solver.name in (
            "auto",
            "bcfw",
        ):  # Block-coordinate Frank-Wolfe.
            copies = _HINGE_COPIES
        elif solver.name == "auto":
            method = OWLQN if self._penalty().has_l1 else LBFGS
            copies = weight_copies(method(_AUTO_MEMORY))
        else:
            copies = weight_copies(solver)
        n_tags = len(self.classes_)
        n_weights = n_pairs + (n_tags + 1) * n_tags
        what = f"A tagger with {n_weights:,} weights"
        advice = 'raise min_count, or use pairs="seen" or fewer tags'
        check_peak_memory(FLOAT_BYTES * copies * n_weights, what, advice)

    def _objective(self, chains: Chains, costs: Array, threads: Threads) -> ChainObjective:
        """Build the objective in memory. `costs` has the factor on each sequence's loss."""
        self._check_memory(len(chains.layout.tags))  # `layout.tags` has an entry for each pair.
        whole = ChainShard.of(chains, self._chain_loss(), costs)  # Σ cost·loss over all sequences.
        f = SolvableChainObjective.in_memory(whole, self._penalty(), threads)
        check_applies(as_solver(self.solver), f)
        return f

    # Held-out sequences.

    def _fold(self, rows: Rows, codes: Array, split: Split, control: Control) -> Fold:
        """Build one fold of the search for C, given all tokens' tag codes.

        It chooses its own pairs, since which ones were seen would leak the held-out tags.
        """
        X = rows.X
        # The fold's sample weights. `counts` is how often it trains on a sequence: 0 if held out.
        fold_weights = rows.weights * split.counts
        layout = self._choose_pairs(X, codes, np.repeat(fold_weights, np.diff(X.edges)))
        f = self._objective(Chains(X.rows, X.edges, codes, layout), fold_weights, Threads(1))
        held = np.sort(split.held)

        def score(w: Array) -> float:
            return self._score_weights(self._take(rows, held), layout, w, n_jobs=1)

        # With None, the fold uses the held-out log-likelihood.
        metric = None if self.scoring is None and f.loss.smooth else score
        seed = as_seed(self.random_state)
        return Fold(f, as_solver(self.solver), seed, control, held, rows.weights[held], metric)

    def _scorer(self) -> Callable[..., float] | None:
        """Return a function of the true and the predicted tags, or None for the accuracy."""
        if callable(self.scoring):
            return self.scoring
        check_choice("scoring", self.scoring, (None, "accuracy", "span_f1"))
        return metrics.span_f1 if self.scoring == "span_f1" else None

    def _score_weights(
        self, rows: Rows, layout: WeightLayout, w: Array, n_jobs: int | None
    ) -> float:
        """Score a solver's flat weights on checked sequences."""
        return self._score_paths(rows, Decoder(rows.X, layout, w, layout.transitions(w), n_jobs))

    def _validation_score(self, rows: Rows) -> float:
        """Score the fitted weights on checked sequences."""
        return self._score_paths(rows, self._decoder_of(rows.X))

    def _score_paths(self, rows: Rows, decoder: Decoder) -> float:
        """Compare the decoder's best paths with the true tags, by `scoring`."""
        predicted = self._best_tags(decoder)
        scorer = self._scorer()
        if scorer is None:
            return metrics.token_accuracy(rows.y, predicted, rows.weights)
        return float(scorer(rows.y, predicted))

"""The metrics of ranking, many labels, taxonomies and tagging, which scikit-learn does not have."""

from thalweg.metrics._ranking import mean_average_precision, ndcg, pair_accuracy
from thalweg.metrics._tagging import SpanScores, span_f1, span_scores, token_accuracy
from thalweg.metrics._top_labels import precision_at_k, recall_at_k
from thalweg.metrics._trees import mean_tree_distance

__all__ = [
    "SpanScores",
    "mean_average_precision",
    "mean_tree_distance",
    "ndcg",
    "pair_accuracy",
    "precision_at_k",
    "recall_at_k",
    "span_f1",
    "span_scores",
    "token_accuracy",
]

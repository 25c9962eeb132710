"""Terms: what the columns of a table become in a linear model.

A model's score is the sum of its terms. Give an estimator a list of these as `terms=`.
"""

from thalweg.terms._terms import Bins, Category, Cross, Date, Hashed, Linear, Rest, Spline, Term

__all__ = ["Bins", "Category", "Cross", "Date", "Hashed", "Linear", "Rest", "Spline", "Term"]

"""Estimators: validate, build an objective, solve, keep the result. Import them from `thalweg`."""

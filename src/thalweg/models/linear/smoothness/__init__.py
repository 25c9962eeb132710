"""Choosing how smooth each term of an additive model is, and which pairs of columns interact."""

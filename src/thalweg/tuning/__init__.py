"""Choosing hyperparameters by held-out scores. It knows nothing of the models."""

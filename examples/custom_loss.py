"""A loss of your own, compiled into the same loops as the built-in ones, and certified."""

import math

from sklearn.datasets import load_breast_cancer

import thalweg as tw


@tw.losses.Custom
def hyperbolic_hinge(score, target):
    """The hinge with its corner rounded: the value, and its two derivatives in the score."""
    shortfall = 1 - target * score
    radius = math.sqrt(shortfall**2 + 1)
    value = (radius + shortfall) / 2 if shortfall > 0 else 0.5 / (radius - shortfall)
    return value, -target * value / radius, 0.5 / radius**3


X, y = load_breast_cancer(return_X_y=True)
model = tw.LinearClassifier(hyperbolic_hinge).fit(X, y)
print(f"accuracy {model.score(X, y):.3f}, within {model.report_.gap:.0e} of the optimum")

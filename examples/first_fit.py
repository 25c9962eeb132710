"""Fit the breast-cancer table as it comes, with columns from 0.03 to 4,000 in size."""

from sklearn.datasets import load_breast_cancer

import thalweg as tw

X, y = load_breast_cancer(return_X_y=True)
model = tw.LinearClassifier().fit(X, y)
report = model.report_
print(f"{report.solver} took {report.n_iter} iterations.")
print(f"The objective is {report.objective:.3f}, proven within {report.gap:.1e} of the optimum.")
print(f"Training accuracy is {model.score(X, y):.1%}.")

"""The names that programs may rely on. They may be added to, but never removed."""

import inspect

import thalweg as tw

NAMES = {
    tw: "Dataset LinearClassifier load losses penalties read_libsvm save solvers",
    tw.losses: "Hinge Logistic Loss ModifiedHuber Squared SquaredHinge",
    tw.penalties: "L2 Penalty",
    tw.solvers: "DCA LBFGS SDCA AugmentedLagrangian Auto Newton NewtonCG Progress Report Solver",
}
ARGUMENTS = {
    tw.LinearClassifier: "loss penalty C fit_intercept multiclass solver tol max_iter max_time "
    "class_weight warm_start n_jobs random_state verbose callback",
    tw.read_libsvm: "source n_features index_base multilabel n_jobs",
    tw.save: "model path",
    tw.load: "path",
}


def test_names():
    for module, names in NAMES.items():
        assert sorted(module.__all__) == sorted(names.split())
        assert all(getattr(module, name).__doc__ for name in names.split())


def test_arguments():
    for function, names in ARGUMENTS.items():
        assert list(inspect.signature(function).parameters) == names.split()

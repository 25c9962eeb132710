"""The names that programs may rely on. They may be added to, but never removed."""

import inspect

import typer

import thalweg as tw
from thalweg.cli._app import app

NAMES = {
    tw: "Comparison Dataset DerivativeCheck LinearClassifier Result check_derivatives compare load "
    "losses minimize penalties plot_losses plot_paths read_libsvm save solvers LinearRegressor "
    "OrdinalClassifier LinearRanker TaxonomyClassifier LinearOneClassSVM Summary metrics "
    "compat SequenceTagger Corpus read_sequences Path path Tuning tune "
    "KernelClassifier KernelRegressor GaussianProcessClassifier GaussianProcessRegressor "
    "FactorModel MLPClassifier MLPRegressor RBFNetworkClassifier RBFNetworkRegressor "
    "SemiSupervisedClassifier KMeans OpenDataset open_dataset checkpoint Pruning prune "
    "Explanation terms",
    tw.terms: "Term Linear Spline Bins Category Hashed Date Cross Rest",
    tw.compat: "LogisticRegression LinearSVC LinearSVR Ridge RidgeClassifier Lasso ElasticNet "
    "SGDClassifier SGDRegressor CRF LogisticRegressionCV RidgeCV LassoCV ElasticNetCV",
    tw.losses: "Custom Hinge Logistic Loss ModifiedHuber Squared SquaredHinge Huber Quantile "
    "EpsilonInsensitive SquaredEpsilonInsensitive Poisson Gamma Tweedie",
    tw.penalties: "L1 L2 ElasticNet Penalty",
    tw.metrics: "ndcg mean_average_precision pair_accuracy mean_tree_distance SpanScores "
    "span_scores span_f1 token_accuracy precision_at_k recall_at_k",
    tw.solvers: "DCA LBFGS SDCA AugmentedLagrangian Auto Newton NewtonCG Progress Report Solver "
    "BFGS DFP SR1 FletcherReeves PolakRibiere GradientDescent LinearCG Subgradient TrustRegion "
    "SubsampledNewton Stochastic SGD SAGA SVRG Momentum Nesterov Adadelta Adagrad Adam RMSprop "
    "StochasticLBFGS LineSearch Armijo Exact Goldstein StrongWolfe CoordinateDescent ProxNewton "
    "OWLQN QR InteriorPoint FrankWolfe BlockAscent AlternatingNewton Annealing "
    "LabelSwitching Lloyd MiniBatchLloyd Custom Point",
}
SOLVING = "solver tol max_iter max_time warm_start n_jobs random_state verbose callback"
STOPPING = "early_stopping validation_fraction n_iter_no_change"
TABULAR = f"{SOLVING} {STOPPING} scoring impute standardize"
LINEAR = f"loss {TABULAR} penalty C l1_ratio penalty_weights bounds cv terms"
ARGUMENTS = {
    tw.LinearClassifier: f"{LINEAR} class_weight fit_intercept probability multiclass costs "
    "threshold device",
    tw.LinearRegressor: f"{LINEAR} fit_intercept device",
    tw.OrdinalClassifier: f"{LINEAR} class_weight form order",
    tw.LinearRanker: LINEAR,
    tw.TaxonomyClassifier: f"{LINEAR} class_weight fit_intercept probability parents",
    tw.LinearOneClassSVM: f"nu {SOLVING} impute standardize terms",
    tw.SequenceTagger: f"loss {SOLVING} {STOPPING} scoring penalty C l1_ratio pairs min_count "
    "template cv",
    tw.MLPClassifier: f"loss {TABULAR} class_weight C hidden activation device",
    tw.MLPRegressor: f"loss {TABULAR} C hidden activation device",
    tw.RBFNetworkClassifier: f"loss {TABULAR} class_weight C n_centers",
    tw.RBFNetworkRegressor: f"loss {TABULAR} C n_centers",
    tw.FactorModel: f"rank {SOLVING} loss {STOPPING} C bias_C order",
    tw.SemiSupervisedClassifier: f"{TABULAR} C terms class_weight fit_intercept probability "
    "unlabeled unlabeled_weight class_shares",
    tw.KMeans: f"n_clusters {SOLVING} impute standardize init n_init",
    tw.tune: "estimator X y parameters sample_weight cv groups prior tol max_iter",
    tw.path: "estimator X y Cs fit",
    tw.read_sequences: "source format target n_columns encoding",
    tw.minimize: "fun x0 args jac hess hessp bounds constraints n_terms solver tol max_iter "
    "max_time callback random_state",
    tw.check_derivatives: "fun x args jac hess hessp n_terms rtol",
    tw.compare: "estimator X y solvers sample_weight X_test y_test qid qid_test test_fraction "
    "accuracies max_time verbose",
    tw.read_libsvm: "source n_features index_base multilabel n_jobs",
    tw.open_dataset: "paths memory cache client target weight offset ignore categorical encoding "
    "index_base",
    tw.prune: "model X y threshold float32 offset",
    tw.save: "model path",
    tw.load: "path",
    tw.checkpoint: "path every",
}
READING = "--format --encoding --index-base"
MODELLING = (
    f"{READING} --task --model --loss --penalty -C --l1-ratio --lower --upper --intercept "
    "--no-intercept --multiclass --balanced --costs --epsilon --delta --quantile --power --form "
    "--order --taxonomy --label-names --template --pairs --min-count --hidden --activation "
    "--centers --rank --bias-C --unlabeled --unlabeled-weight --class-shares --clusters --max-iter "
    "--max-time --scoring --threads --seed --target --weight --qid --user --item --ignore "
    "--categorical --impute --standardize --no-standardize --json --terms --term"
)
FLAGS = {
    "train": f"{MODELLING} --output -o --kernel --gamma --degree --landmarks --starts --nu "
    "--probability --solver --tol --memory --cache --scheduler --workers --device --checkpoint "
    "--checkpoint-every --early-stopping --no-early-stopping --validation --patience --cv --offset "
    "--groups --threshold",
    "compare": f"{MODELLING} --solvers --plot --test",
    "predict": f"{READING} --output -o --proba --scores --scheme --top --memory --offset",
    "evaluate": f"{READING} --target --offset --qid --memory --json",
    "prune": "--output -o --threshold --float32 --no-float32 --target --offset --encoding "
    "--index-base --json",
    "inspect": "--top --plot --json",
    "warmup": "",
    "liblinear": "",
}


def test_flags():
    commands = typer.main.get_command(app).commands
    assert commands.keys() == FLAGS.keys()
    for name, command in commands.items():
        words = [word for each in command.params for word in (*each.opts, *each.secondary_opts)]
        assert sorted(word for word in words if word[0] == "-") == sorted(FLAGS[name].split())


def test_names():
    for module, names in NAMES.items():
        assert sorted(module.__all__) == sorted(names.split())
        assert all(getattr(module, name).__doc__ for name in names.split())


def test_arguments():
    for function, names in ARGUMENTS.items():
        assert list(inspect.signature(function).parameters) == names.split()

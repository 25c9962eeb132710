"""The commands and their flags. The work is imported only once a command runs."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import thalweg

app = typer.Typer(add_completion=False, rich_markup_mode=None)

Data = Annotated[
    str,
    Argument(metavar="DATA", help="A LIBSVM file, plain or compressed; - for standard input."),
]
Model = Annotated[Path, Argument(metavar="MODEL", help="A file that train wrote.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
IndexBase = Annotated[
    int | None,
    Option(min=0, max=1, help="DATA's first feature index, if not the training file's."),
]
TrainingBase = Annotated[
    int | None, Option(min=0, max=1, help="DATA's first feature index. By default, 0 if used.")
]
Task = Annotated[Literal["classification"], Option(help="What to predict.")]
Loss = Annotated[str, Option(help="logistic, hinge, squared_hinge, modified_huber or squared.")]
Penalty = Annotated[str, Option(help="l2 or none.")]
Cost = Annotated[float, Option("-C", help="The weight of the loss against the penalty.")]
Intercept = Annotated[bool, Option(help="Fit an unpenalised intercept.")]
Multiclass = Annotated[str, Option(help="auto, joint or ovr.")]
Balanced = Annotated[bool, Option("--balanced", help="Weight the classes equally.")]
MaxIter = Annotated[int | None, Option(help="Stop after this many iterations.")]
Scoring = Annotated[str | None, Option(help="A scikit-learn scorer's name. By default, accuracy.")]
Threads = Annotated[int | None, Option(min=1, help="By default, all usable cores.")]
Seed = Annotated[int, Option(help="Seeds the order of the rows, and any split.")]


@app.callback(invoke_without_command=True)
def overview(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    """Train linear models fast, with a proof of how close they are to the optimum."""
    if version or context.invoked_subcommand is None:
        print(f"thalweg {thalweg.__version__}" if version else context.get_help())
        raise typer.Exit


@app.command()
def train(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="Where to save the model.")],
    task: Task = "classification",
    loss: Loss = "logistic",
    penalty: Penalty = "l2",
    C: Cost = 1.0,
    solver: Annotated[str, Option(help="auto, or a method such as lbfgs, saga or dca.")] = "auto",
    tol: Annotated[float, Option(help="The relative gap to reach.")] = 1e-4,
    intercept: Intercept = True,
    multiclass: Multiclass = "auto",
    balanced: Balanced = False,
    max_iter: MaxIter = None,
    max_time: Annotated[float | None, Option(help="Stop after this many seconds.")] = None,
    early_stopping: Annotated[
        bool, Option("--early-stopping", help="Hold out a tenth, and stop when it is scored best.")
    ] = False,
    validation: Annotated[
        str | None, Option(metavar="FILE", help="Stop early by the score on this file.")
    ] = None,
    patience: Annotated[int, Option(min=1, help="Iterations to wait for a better score.")] = 10,
    scoring: Scoring = None,
    threads: Threads = None,
    seed: Seed = 0,
    index_base: TrainingBase = None,
    json: Json = False,
) -> None:
    """Fit a model and save it."""
    from thalweg.cli import _commands

    model = _commands.estimator(task, loss, penalty, C, intercept, multiclass, balanced)
    model.set_params(solver=solver, tol=tol, max_iter=max_iter, max_time=max_time)
    model.set_params(early_stopping=early_stopping, n_iter_no_change=patience, scoring=scoring)
    model.set_params(n_jobs=threads, random_state=seed)
    _commands.train(model, data, validation, output, index_base, json)


@app.command()
def compare(
    data: Data,
    solvers: Annotated[
        str | None, Option(metavar="A,B,C", help="By default, all that apply.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the race, as PNG, SVG or PDF.")
    ] = None,
    test: Annotated[
        str | None, Option(metavar="FILE", help="Score on this file, not on a fifth of DATA.")
    ] = None,
    task: Task = "classification",
    loss: Loss = "logistic",
    penalty: Penalty = "l2",
    C: Cost = 1.0,
    intercept: Intercept = True,
    multiclass: Multiclass = "auto",
    balanced: Balanced = False,
    max_iter: MaxIter = None,
    max_time: Annotated[float | None, Option(help="Seconds for each solver.")] = None,
    scoring: Scoring = None,
    threads: Threads = None,
    seed: Seed = 0,
    index_base: TrainingBase = None,
    json: Json = False,
) -> None:
    """Race solvers on one problem."""
    from thalweg.cli import _commands

    model = _commands.estimator(task, loss, penalty, C, intercept, multiclass, balanced)
    model.set_params(max_iter=max_iter, scoring=scoring, n_jobs=threads, random_state=seed)
    names = None if solvers is None else [name.strip() for name in solvers.split(",")]
    _commands.race(model, data, test, names, max_time, plot, index_base, json)


@app.command()
def predict(
    model: Model,
    data: Data,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write here, not to standard output.")
    ] = None,
    proba: Annotated[bool, Option("--proba", help="Write each class's probability.")] = False,
    scores: Annotated[bool, Option("--scores", help="Write the raw scores.")] = False,
    index_base: IndexBase = None,
) -> None:
    """Write a prediction for each row."""
    from thalweg.cli import _commands

    if proba and scores:
        raise ValueError("Give --proba or --scores, not both.")
    _commands.predict(model, data, output, index_base, proba, scores)


@app.command()
def evaluate(model: Model, data: Data, index_base: IndexBase = None, json: Json = False) -> None:
    """Score a model on labelled rows."""
    from thalweg.cli import _commands

    _commands.evaluate(model, data, index_base, json)


@app.command()
def inspect(
    model: Model,
    top: Annotated[int, Option(min=0, help="How many of the largest weights to list.")] = 10,
    json: Json = False,
) -> None:
    """Show a model's settings, report and largest weights."""
    from thalweg.cli import _commands

    _commands.inspect(model, top, json)


def main() -> None:
    """Run the command line. A user's mistake gets one sentence, never a traceback."""
    warnings.formatwarning = lambda message, *_, **__: f"thalweg: {message}\n"
    try:
        sys.exit(app(prog_name="thalweg", standalone_mode=False))
    except typer.TyperException as error:
        print(f"thalweg: {error.format_message()}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        sys.exit(f"thalweg: {error.filename or 'output'}: {error.strerror or error}.")
    except MemoryError as error:
        sys.exit(f"thalweg: There is not enough memory. {error}")
    except (ValueError, ImportError) as error:
        sys.exit(f"thalweg: {error}")

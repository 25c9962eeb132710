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
    task: Annotated[Literal["classification"], Option(help="What to predict.")] = "classification",
    loss: Annotated[
        str, Option(help="logistic, hinge, squared_hinge, modified_huber or squared.")
    ] = "logistic",
    penalty: Annotated[str, Option(help="l2 or none.")] = "l2",
    C: Annotated[float, Option("-C", help="The weight of the loss against the penalty.")] = 1.0,
    solver: Annotated[
        str, Option(help="auto, newton, newton-cg, lbfgs, dca, sdca or augmented-lagrangian.")
    ] = "auto",
    tol: Annotated[float, Option(help="The relative gap to reach.")] = 1e-4,
    intercept: Annotated[bool, Option(help="Fit an unpenalised intercept.")] = True,
    multiclass: Annotated[str, Option(help="auto, joint or ovr.")] = "auto",
    balanced: Annotated[bool, Option("--balanced", help="Weight the classes equally.")] = False,
    max_iter: Annotated[int | None, Option(help="Stop after this many iterations.")] = None,
    max_time: Annotated[float | None, Option(help="Stop after this many seconds.")] = None,
    threads: Annotated[int | None, Option(min=1, help="By default, all usable cores.")] = None,
    seed: Annotated[int, Option(help="Seeds the order in which rows are visited.")] = 0,
    index_base: Annotated[
        int | None, Option(min=0, max=1, help="DATA's first feature index. By default, 0 if used.")
    ] = None,
    json: Json = False,
) -> None:
    """Fit a model and save it."""
    from thalweg.cli import _commands

    estimator = {"classification": thalweg.LinearClassifier}[task](
        loss,
        penalty=None if penalty.lower() == "none" else penalty,
        C=C,
        fit_intercept=intercept,
        multiclass=multiclass,
        solver=solver,
        tol=tol,
        max_iter=max_iter,
        max_time=max_time,
        class_weight="balanced" if balanced else None,
        n_jobs=threads,
        random_state=seed,
    )
    _commands.train(estimator, data, output, index_base, json)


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
    except ValueError as error:
        sys.exit(f"thalweg: {error}")

"""The `thalweg` program: it parses the flags, runs a command, and prints any error as a sentence.

The command NAME is the function `run` in `commands/_NAME.py`. That module is imported only when the
command runs, so that `--help` does not wait for NumPy, Numba and scikit-learn.
"""

import gc
import importlib
import inspect
import sys
import warnings
from typing import Annotated, Any

import typer

from thalweg._version import __version__
from thalweg.cli import _flags, _signals

app = typer.Typer(add_completion=False, rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def overview(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Train models fast, with a proof of how close the convex ones are to the optimum."""
    if version or context.invoked_subcommand is None:
        print(f"thalweg {__version__}" if version else context.get_help())
        raise typer.Exit


def _add_command(name: str, flags: dict[str, _flags.Flag], help: str, **settings: Any) -> None:
    """Add a command with these flags. Each is a type and a Typer option. `settings` go to Typer."""

    def command(**values: Any) -> None:
        # Importing the libraries creates many objects that live until the end. Garbage collection
        # is off meanwhile, and `freeze` then excludes them from later collections, also at exit.
        gc.disable()
        try:
            module = importlib.import_module(f"thalweg.cli.commands._{name}")
        finally:
            gc.freeze()
            gc.enable()
        raise typer.Exit(module.run(**values) or 0)

    # Typer reads a command's flags from its function's signature.
    parameters = [
        inspect.Parameter(flag, inspect.Parameter.KEYWORD_ONLY, annotation=value_type, default=info)
        for flag, (value_type, info) in flags.items()
    ]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    app.command(name, help=help, **settings)(command)


_add_command("train", _flags.TRAIN, "Fit a model and save it.")
_add_command("compare", _flags.COMPARE, "Race solvers on one problem.")
_add_command(
    "predict",
    _flags.PREDICT,
    "Write a prediction for each row, or a file of sequences back with its tags.",
)
_add_command("evaluate", _flags.EVALUATE, "Score a model on labelled rows.")
_add_command("prune", _flags.PRUNE, "Save a linear model without its smallest weights.")
_add_command("inspect", _flags.INSPECT, "Show a model's settings, report and largest weights.")
_add_command(
    "warmup",
    _flags.WARMUP,
    "Compile the kernels now, as when building a container, so that fits need not.",
)
_add_command(
    "liblinear",
    _flags.LIBLINEAR,
    "Run train or predict with LIBLINEAR's flags and files.",
    add_help_option=False,
    context_settings={"ignore_unknown_options": True},
)


def main() -> None:
    """Run the command line. A user's mistake gets one sentence, never a traceback."""
    warnings.formatwarning = lambda message, *_, **__: f"{_reworded(message)}\n"
    try:
        # This turns Ctrl-C, SIGTERM and SIGHUP into an exit status.
        sys.exit(_signals.run(lambda: app(prog_name="thalweg", standalone_mode=False)))
    except typer.TyperException as error:
        print(f"thalweg: {error.format_message()}", file=sys.stderr)
        sys.exit(error.exit_code)
    except (ValueError, ImportError, ConnectionAbortedError) as error:
        sys.exit(_reworded(error))
    except OSError as error:
        sys.exit(f"thalweg: {error.filename or 'output'}: {error.strerror or error}.")
    except (MemoryError, _gpu_memory_error()) as error:
        sys.exit(f"thalweg: There is not enough memory. {error}")


def _reworded(message: object) -> str:
    """Make a message name flags and not Python's arguments, unless the flags are LIBLINEAR's."""
    if sys.argv[1:2] == ["liblinear"]:
        return f"thalweg: {message}"
    from thalweg.cli._spelling import with_flags

    return f"thalweg: {with_flags(str(message), typed=sys.argv)}"  # Text that the user typed stays.


def _gpu_memory_error() -> type[Exception]:
    """Find PyTorch's out-of-memory error, which is no `MemoryError`, without importing PyTorch."""
    return getattr(sys.modules.get("torch"), "OutOfMemoryError", MemoryError)

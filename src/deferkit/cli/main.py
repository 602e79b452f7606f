"""The entry point. Each command is imported only when it is called."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Callable, Sequence

from deferkit.core.allocator import collect_garbage_seldom
from deferkit.core.errors import TrainingError, UserError
from deferkit.core.version import __version__

# Each is a module of this package with a function `run(arguments) -> exit status`.
COMMANDS = {
    "fit": "learn a router from a table or a review log: start here",
    "review": "answer a waiting run's questions on a page, or fix its answers",
    "train": "train one run, or with -m a sweep (Hydra overrides follow)",
    "exact": "run a study on finite hypothesis classes (Hydra overrides follow)",
    "report": "draw tables and figures from finished runs",
    "workspace": "save a wandb workspace with the paper's figures",
    "predict": "route new cases with a finished run",
    "evaluate": "score a finished run on new labelled cases, and say what has changed",
    "export": "write a run's policy as a standalone torch.export or ONNX program",
    "distil": "fit a small, readable student to a finished run",
    "dimensions": "compute the comparative-learning dimensions of two classes",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    collect_garbage_seldom()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    parser = argparse.ArgumentParser(
        prog="deferkit",
        description="Train a classifier and a rejector that hands each case to the model or to "
        "an expert.",
        epilog="Run 'deferkit COMMAND --help' for a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"deferkit {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(arguments[:1]).command
    return exit_status(
        lambda: importlib.import_module(f"deferkit.cli.{command}").run(arguments[1:])
    )


def exit_status(action: Callable[[], int]) -> int:
    """Run the action, turning each expected error into one message and its status."""
    try:
        return action()
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        # The reader left early, as `head` does. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (TrainingError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        mistaken_path = FileNotFoundError | IsADirectoryError | NotADirectoryError | FileExistsError
        return 2 if isinstance(error, mistaken_path | PermissionError) else 1
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to go on.", file=sys.stderr)
        return 1

"""The arguments of every command that starts from a finished run."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

from deferkit.core.errors import UserError, require
from deferkit.core.run_folder import PRECIOUS_FILES, newest_run
from deferkit.core.verdict import CHOICES
from deferkit.policy.deployment import choice_of, deployed
from deferkit.policy.policy import Policy
from deferkit.policy.routing import with_limits


def parser_for(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"deferkit {command}", description=description)
    parser.add_argument(
        "run",
        type=Path,
        metavar="RUN",
        help="a run's folder, or an output folder for its newest",
    )
    parser.add_argument(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="import your own module first, if the run uses classes from it",
    )
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="TYPE",
        help="let a saved scikit-learn model hold this class or function of yours",
    )
    return parser


def add_limit_flags(parser: argparse.ArgumentParser) -> None:
    for flag, text in (
        ("--max-defer", "a hard cap: defer at most this fraction of the file's cases"),
        ("--defer-rate", "defer this fraction on average, however few cases the file has"),
    ):
        parser.add_argument(flag, type=float, metavar="FRACTION", help=text)


def limited(policy: Policy, options: argparse.Namespace) -> Policy:
    """Under the limits of `add_limit_flags`. Its own cap stands unless another is given."""
    cap = policy.rule.max_defer if options.max_defer is None else options.max_defer
    return with_limits(policy, cap, policy.rule.capacity, options.defer_rate)


def add_use_flag(parser: argparse.ArgumentParser, default: str = "what its verdict says") -> None:
    text = f"the run's fitted router, or one of its alternatives (default: {default})"
    parser.add_argument("--use", choices=CHOICES, help=text)


def in_use(policy: Policy, use: str | None) -> Policy:
    """What the verdict or `--use` names, which is told on standard error."""
    chosen, verdict = deployed(policy, use), policy.metadata.verdict
    if verdict:
        print(f"The verdict on its test cases: {verdict['text']}", file=sys.stderr)
    if chosen is not policy:
        text = f"Using {CHOICES[choice_of(policy, use)]}. For the fitted router, give --use router."
        print(text, file=sys.stderr)
    return chosen


def parsed(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> argparse.Namespace:
    options = parser.parse_args(arguments)
    import_modules(options.modules)
    if (run := newest_run(options.run)) != options.run:
        print(f"Using the run {run}", file=sys.stderr)
        options.run = run
    return options


def import_modules(modules: Sequence[str]) -> None:
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise UserError(f"Cannot import {module}: {error}. Put it on PYTHONPATH.") from error


def check_output(output: Path, run: Path, *inputs: Path) -> None:
    precious = [run, *inputs, *(run / name for name in PRECIOUS_FILES)]
    require(not output.is_dir(), f"{output} is a folder. Give -o the name of a file.")
    require(
        output.resolve() not in [path.resolve() for path in precious],
        f"Writing {output} would replace an input or a file of the run. Choose another name.",
    )

"""`deferkit evaluate RUN CASES [--json]`."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from deferkit.cli.advice import OF_EVALUATE, advice
from deferkit.cli.fit import add_column_flag, columns_given, in_terms_of_flags
from deferkit.cli.run_arguments import (
    add_limit_flags,
    add_use_flag,
    in_use,
    limited,
    parsed,
    parser_for,
)
from deferkit.core.errors import require
from deferkit.core.files import plain
from deferkit.core.run_folder import newest_run
from deferkit.core.verdict import CHOICES
from deferkit.policy.policy import Policy

_COLUMNS = ("label", "expert", "correct", "reviewer", "id", "group", "slices", "encoding")
_NOT_IN_USE = "This scores the fitted router. predict uses {}, which --use {} scores."


def run(arguments: Sequence[str]) -> int:
    parser = parser_for("evaluate", "Score a saved router on new labelled cases.")
    parser.add_argument("cases", type=Path, metavar="CASES", help="a table or a review log")
    parser.add_argument("--json", action="store_true", help="print the metrics as JSON")
    parser.add_argument(
        "--routes",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="predict's output for these cases: score what really happened; may be repeated",
    )
    parser.add_argument(
        "--against", type=Path, metavar="RUN", help="the router in use, which this one may replace"
    )
    add_use_flag(parser, "the router, or with --against what each verdict says")
    add_limit_flags(parser)
    columns = parser.add_argument_group("columns, where they are not named as in training")
    for name in _COLUMNS:
        add_column_flag(columns, name)
    options = parsed(parser, arguments)

    from deferkit.runs.new_cases import evaluate

    policy, other = (
        path and Policy.load(path, trusted=options.trust) for path in (options.run, options.against)
    )
    if (options.max_defer, options.defer_rate) != (None, None):
        require(
            other or not options.routes,
            "--routes scores what really happened, so a limit would have no effect. Give only one.",
        )
        policy, other = (each and limited(each, options) for each in (policy, other))
    stored = policy.metadata.verdict
    if other or options.use:
        policy, other = (each and in_use(each, options.use) for each in (policy, other))
    elif stored and stored["action"] in CHOICES.keys() - {"router"}:
        print(_NOT_IN_USE.format(CHOICES[stored["action"]], stored["action"]), file=sys.stderr)
    given = columns_given(options, options.cases)
    with in_terms_of_flags():
        against = (other, newest_run(options.against)) if other else None
        found = evaluate(policy, options.run, options.cases, given, options.routes, against)
    print(json.dumps(plain(found), indent=1) if options.json else advice(found, OF_EVALUATE))
    return 0

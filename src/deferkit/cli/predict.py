"""`deferkit predict RUN CASES -o FILE`."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from deferkit.cli.run_arguments import (
    add_limit_flags,
    add_use_flag,
    check_output,
    in_use,
    limited,
    parsed,
    parser_for,
)
from deferkit.core.errors import require
from deferkit.policy.drift import DriftMonitor
from deferkit.policy.policy import Policy
from deferkit.policy.routing import AUDIT_COLUMNS, COLUMNS, DECISION, read_chunks, routed
from deferkit.sheets.sheet import listed
from deferkit.sheets.writing import write_csv

_LISTED = 10


def run(arguments: Sequence[str]) -> int:
    parser = parser_for("predict", "Route new cases to the model or to an expert.")
    parser.add_argument("cases", type=Path, metavar="CASES", help="a table, or a .npy of inputs")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="a CSV")
    add_use_flag(parser)
    add_limit_flags(parser)
    parser.add_argument(
        "--audit",
        type=float,
        metavar="FRACTION",
        help="also send this random fraction of the kept cases for review, chosen by id",
    )
    parser.add_argument(
        "--capacity",
        type=_capacity,
        action="append",
        default=[],
        metavar="EXPERT=CASES",
        help="give this expert at most so many cases; may be repeated",
    )
    parser.add_argument(
        "--answers",
        action="append",
        default=[],
        metavar="COL",
        help="add the final decision, from this column of answers; for a team, it may be "
        "repeated with a column for each expert",
    )
    parser.add_argument("--encoding", metavar="NAME", help="of a text file, such as cp1250")
    options = parsed(parser, arguments)
    check_output(options.output, options.run, options.cases)
    require(
        options.output.suffix.lower() not in (".xlsx", ".xls", ".parquet", ".tsv", ".json"),
        f"The routes are written as CSV, so {options.output} will not do. End its name in .csv.",
    )

    policy = Policy.load(options.run, trusted=options.trust)
    if options.defer_rate is not None:
        policy = limited(policy, options)
    policy = in_use(policy, options.use)
    monitor, audits = DriftMonitor(policy), Counter[int]()
    loads: Counter[str] = Counter()

    def rows() -> Iterator[tuple[Any, ...]]:
        cases = read_chunks(policy, options.cases, options.answers, monitor, options.encoding)
        for columns in routed(
            policy, cases, options.max_defer, dict(options.capacity), monitor, options.audit
        ):
            audits.update(columns.get("audit", ()))
            loads.update(columns["expert"])
            yield from zip(*(column.tolist() for column in columns.values()), strict=True)

    header = COLUMNS + (() if options.audit is None else AUDIT_COLUMNS)
    write_csv(options.output, header + ((DECISION,) if options.answers else ()), rows())
    for warning in monitor.warnings():
        print(f"warning: {warning}", file=sys.stderr)
    experts = policy.task.experts
    busiest = sorted(experts, key=lambda name: -loads[name]) if len(experts) > _LISTED else experts
    fractions = listed([f"{loads[name]:,} sent to {name}" for name in busiest], _LISTED)
    print(f"{loads.total():,} cases: {loads['']:,} kept by the model, {fractions}.")
    if options.audit is not None:
        print(f"{audits[1]:,} of the kept cases are marked for an audit.")
    if options.answers:
        print("Where a case has no answer, its decision is the model's prediction.")
    print(f"Written to {options.output}")
    return 0


def _capacity(text: str) -> tuple[str, int]:
    name, _, cases = text.rpartition("=")
    if not name or not cases.isdecimal():
        raise argparse.ArgumentTypeError(f"write EXPERT=CASES with a whole number, not {text!r}")
    return name, int(cases)

"""`deferkit fit TABLE --label COLUMN … -o DIR`: plain flags and the best defaults for `train`."""

import argparse
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from deferkit.cli.advice import advice
from deferkit.cli.composing import HydraCommand
from deferkit.cli.review import add_page_flags, go_on
from deferkit.cli.train import refuse_a_lost_setting, train_one
from deferkit.core.errors import UserError, require
from deferkit.runs.identity import ASKED, Run
from deferkit.sheets.reading import first_rows

# The flags that set the key of the same name under `data`: section, metavar and help.
_COLUMNS = {
    "expert": ("answers", "COLS", "a reviewer's answers, or a column for each; blank: not asked"),
    "correct": ("answers", "COLS", "in place of --expert: whether the reviewer was right"),
    "classes": ("unlabelled", "NAMES", "the possible answers (default: found in the table)"),
    "model_correct": ("unlabelled", "COL", "with --correct: whether your model was right"),
    "reviewer": ("answers", "COL", "who answered, if the table has a row for each answer"),
    "abstain": (
        "answers",
        "WORDS",
        "answers that mean 'I will not say' (default: unsure and such)",
    ),
    "label": ("cases", "COL", "the true outcome; blank: not known yet"),
    "id": ("cases", "COLS", "what identifies a case (default: a column called id)"),
    "group": ("cases", "COL", "cases that belong together, such as one patient's"),
    "time": ("cases", "COL", "judge the router on the latest cases"),
    "weight": ("cases", "COL", "each case's sample weight"),
    "ignore": ("cases", "COLS", "columns that new cases will not have"),
    "encoding": ("cases", "NAME", "of a text file, such as cp1250 (default: UTF-8)"),
    "slices": ("cases", "COLS", "columns to break the metrics down by"),
    "show": ("asking", "COLS", "what the expert sees (default: inputs that give no answer away)"),
    "probabilities": ("model", "COLS", "its probability of each class"),
    "prediction": ("model", "COL", "or only its answer"),
    "confidence": ("model", "COL", "and its score for that answer"),
}
_SECTIONS = {
    "answers": "the reviewers' answers",
    "cases": "the cases",
    "model": "your own model (without these, one is fitted)",
    "routing": "routing",
    "asking": "with few answers, or none",
    "unlabelled": "without --label",
}
_NO_VERDICT = (
    "These answers train the router. To learn how good it is as well, add expert.test_answers=40, "
    "now or later."
)
_SINGLE = ("COL", "NAME")
_SETTINGS = ("max_defer", "max_error", "combine", "agreement", "seed")
_KEY = re.compile(rf"\bdata\.({'|'.join(_COLUMNS)})\b(?:=(?=[A-Z]))?")


@contextmanager
def in_terms_of_flags() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        text = _KEY.sub(lambda m: _flag(m[1]) + (" " if "=" in m[0] else ""), str(error))
        text = text.replace("set agreement=", "give --agreement ")
        raise UserError(re.sub(r"\bmax_(defer|error)\b", r"--max-\1", text)) from error


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


@in_terms_of_flags()
def run(arguments: Sequence[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    for text in options.overrides:
        require("=" in text, f"{text!r} is no KEY=VALUE. Put no space in a list.")
    command = HydraCommand("train", [*_defaults(options), *options.overrides])
    require(not command.is_sweep, "For a sweep, use deferkit train -m.")
    (job,) = command.jobs()
    # Set past Hydra's grammar, so that a name may hold any character.
    for key, value in _values(options).items():
        require(key not in job.given, f"{key} is set by a flag and again as a key. Give it once.")
        group, _, name = key.rpartition(".")
        (job.config[group] if group else job.config)[name] = value
    data = job.config["data"]
    asked = job.config["expert"].get("name")
    require(
        data.get("label") or data.get("model_correct") or job.config["agreement"] is not None,
        "Name the column of true outcomes with --label. If there is none, --agreement 0.95 takes "
        "the expert's answers as the truth, and --model-correct needs only right and wrong.",
    )
    require(
        options.ask or not options.ask_with, "--ask-with needs a budget of answers: add --ask N."
    )
    require(
        data.get("expert") or data.get("correct") or asked != "column",
        "Name the column of the reviewer's answers with --expert. If there are none yet, --ask 50 "
        "picks 50 cases to ask about.",
    )
    refuse_a_lost_setting(job)
    has_verdict = job.config["expert"].get("test_answers") or data.get("expert")
    if asked in ASKED and data.get("label") and not has_verdict:
        print(_NO_VERDICT, file=sys.stderr)
    if asked == "person":
        record = go_on(Run.of(job.config), options)
    else:
        idle = [f for f in ("question", "guidance", "port", "answers") if getattr(options, f)]
        idle += ["show"] if options.show and asked not in ASKED else []
        require(not idle, f"--{''.join(idle[:1])} is for asking a person. Add --ask N alone.")
        record = train_one(Run.of(job.config), describe=advice)
    if record["status"] == "finished":
        folder = shlex.quote(str(options.output))
        print(
            f"Route new cases:  deferkit predict {folder} NEW.csv -o routes.csv\n"
            f"Check it later:   deferkit evaluate {folder} LABELLED.csv"
        )
    return 0


def _defaults(options: argparse.Namespace) -> list[str]:
    """A later override of the same key wins."""
    given = " ".join(options.overrides)
    has_model = options.probabilities or options.prediction
    has_model = has_model or re.search(r"\bdata\.(probabilities|prediction)=", given)
    is_agreement = options.agreement is not None or re.search(r"\bagreement=", given)
    asking = [
        f"expert={'function' if options.ask_with else 'person'}",
        f"active={'margin' if is_agreement else 'dod'}",
    ]
    return [
        "data=table",
        f"method={'selective' if is_agreement else 'label_aware'}",
        f"model={'given' if has_model else 'auto'}",
        *(asking if options.ask is not None else []),
    ]


def _values(options: argparse.Namespace) -> dict[str, Any]:
    values: dict[str, Any] = {"data.path": str(options.table), "data.routes": options.routes}
    values |= {f"data.{k}": v for k, v in columns_given(options, options.table).items()}
    values |= {name: getattr(options, name) for name in _SETTINGS}
    values |= {"output_dir": str(options.output), "label_budget": options.ask}
    if options.ask_with:
        values["expert.function"] = options.ask_with
    elif options.ask is not None:
        values |= {"expert.question": options.question, "expert.guidance": options.guidance}
    return {key: value for key, value in values.items() if value is not None}


def add_column_flag(group: argparse._ArgumentGroup, name: str) -> None:
    _, metavar, text = _COLUMNS[name]
    action = "store" if metavar in _SINGLE else "append"
    group.add_argument(_flag(name), action=action, metavar=metavar, help=text)


def columns_given(options: argparse.Namespace, table: Path) -> dict[str, Any]:
    """What the flags of `add_column_flag` say, by key under `data`."""
    given = {name: value for name in _COLUMNS if (value := getattr(options, name, None))}
    for name, texts in given.items():
        if (metavar := _COLUMNS[name][1]) not in _SINGLE:
            given[name] = _names(texts, table if metavar == "COLS" else None, options.encoding)
    return given


def _names(texts: list[str], table: Path | None, encoding: str | None) -> str | list[str]:
    """Lists are separated by commas, unless the whole is the name of a column."""
    names = []
    for text in texts:
        head = table and "," in text and first_rows(table, expected=[text], encoding=encoding)
        is_one = head and head.find(text)
        names += [text] if is_one else [name.strip() for name in text.split(",") if name.strip()]
    return names[0] if len(names) == 1 else names


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="deferkit fit",
        usage="deferkit fit TABLE --label COL [FLAG ...] -o DIR [KEY=VALUE ...]",
        description="Learn which cases to hand to a reviewer, from a table of past cases. Every "
        "column without another job is an input. Lists are separated by commas.",
        epilog="example: deferkit fit cases.csv --label outcome --expert decision -o router",
    )
    parser.add_argument(
        "table", type=Path, metavar="TABLE", help="a CSV, TSV, xlsx or Parquet file"
    )
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="any setting of deferkit train, such as defer_cost=0.1 or data.pool=false",
    )
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="the folder for the router"
    )
    sections = {name: parser.add_argument_group(title) for name, title in _SECTIONS.items()}
    for name, (section, _, _) in _COLUMNS.items():
        add_column_flag(sections[section], name)
    sections["answers"].add_argument(
        "--routes",
        action="append",
        metavar="FILE",
        help="predict's output for these cases, if only the reviewed ones have an outcome",
    )
    sections["asking"].add_argument(
        "--ask", type=int, metavar="N", help="pick N cases for a person to answer on a page"
    )
    sections["asking"].add_argument(
        "--ask-with",
        metavar="MODULE.FUNCTION",
        help="ask this Python function, which takes a data frame, in place of a person",
    )
    add_page_flags(sections["asking"])
    sections["unlabelled"].add_argument(
        "--agreement",
        type=float,
        metavar="SHARE",
        help="keep as many cases as can be while agreeing with the expert this often, such as 0.95",
    )
    sections["routing"].add_argument(
        "--max-defer", type=float, metavar="SHARE", help="defer at most this fraction, such as 0.2"
    )
    sections["routing"].add_argument(
        "--max-error",
        type=float,
        metavar="SHARE",
        help="or defer enough that the model errs on at most this fraction of what it keeps",
    )
    sections["routing"].add_argument(
        "--combine",
        action="store_const",
        const=True,
        help="decide a deferred case from the reviewer's answer and the model together",
    )
    parser.add_argument("--seed", type=int, metavar="N", help="fixes the split (default: 0)")
    return parser

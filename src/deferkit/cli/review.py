"""`deferkit review RUN`: a page where a person answers, and the commands that correct answers."""

import argparse
import shlex
import sys
import threading
import time
import webbrowser
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from deferkit.cli.advice import advice, findings
from deferkit.cli.run_arguments import import_modules, parser_for
from deferkit.cli.train import announced, note_if_finished, train_one
from deferkit.core.errors import TrainingError, UserError
from deferkit.core.records import Record
from deferkit.runs.identity import Run
from deferkit.runs.launching import complete

if TYPE_CHECKING:
    from deferkit.runs.reviewing import Review

# After a failure, every open page gets this long to fetch the reason.
_LINGER_SECONDS = 5
_OFFERED_FILE = ".test-offered"


def run(arguments: Sequence[str]) -> int:
    parser = parser_for("review", "Answer a waiting run's questions on a page in your browser.")
    add_page_flags(parser.add_argument_group("the page"))
    parser.add_argument("--data", type=Path, metavar="TABLE", help="the table, if it has moved")
    corrections = parser.add_argument_group("in place of the page; each may be repeated")
    for flag, kind, metavar, text in (
        ("--withdraw", str, "ID", "stop using this case's answer"),
        ("--change", _pair, "ID=ANSWER", "replace this case's answer"),
        ("--rename", _pair, "OLD=NEW", "say what a class of the stored answers is called now"),
        ("--merge", _pair, "OLD=CLASS", "count an old class's answers as another class's"),
    ):
        corrections.add_argument(
            flag, type=kind, action="append", default=[], metavar=metavar, help=text
        )
    options = parser.parse_args(arguments)
    import_modules(options.modules)

    from deferkit.runs.reviewing import inbox_of, persons_run

    briefing = {"question": options.question, "guidance": options.guidance}
    only = persons_run(options.run, options.modules, options.data, **briefing)
    print(f"Using the run {only.folder}", file=sys.stderr)
    if options.withdraw or options.change or options.rename or options.merge:
        inbox, options.no_page = inbox_of(only), True
        for old, new in options.rename:
            inbox.rename(old, new)
        for old, new in options.merge:
            inbox.rename(old, new, merge=True)
        inbox.collect()
        for case in options.withdraw:
            inbox.withdraw(case)
        for case, answer in options.change:
            inbox.change(case, answer)
    go_on(only, options)
    return 0


def add_page_flags(group: argparse._ArgumentGroup) -> None:
    group.add_argument("--question", metavar="TEXT", help="what to ask about each case")
    group.add_argument("--guidance", metavar="TEXT", help="your rules for answering")
    group.add_argument("--port", type=int, default=0, metavar="N", help="default: any free one")
    group.add_argument("--no-browser", action="store_true", help="only print the page's address")
    group.add_argument("--no-page", action="store_true", help="only write a spreadsheet to fill in")
    group.add_argument(
        "--answers",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="take a filled spreadsheet, under any name, and write the next",
    )


def go_on(only: Run, options: argparse.Namespace) -> Record:
    """Take the run as far as it goes: with the page, to its end."""
    from deferkit.runs.reviewing import Review, inbox_of, is_in_test_round

    if options.answers:
        inbox = inbox_of(only)
        for path in options.answers:
            print(f"Took {inbox.hand_in(path)} new answer(s) from {path}.", file=sys.stderr)
    if options.no_page or options.answers:
        return train_one(only, describe=advice)
    note_if_finished(only)
    if is_in_test_round(only) or (record := complete(only))["status"] == "waiting":
        return _on_the_page(Review(only), only, options)
    # Whoever answered in a spreadsheet had no offer, and must not be kept waiting for a page.
    was_offered = (only.folder / _OFFERED_FILE).exists()
    if was_offered and len((review := Review(only)).test_questions(record)):
        return _on_the_page(review, only, options)
    return announced(record, only, describe=advice)


def _on_the_page(review: "Review", only: Run, options: argparse.Namespace) -> Record:
    from deferkit.review.server import serving

    with serving(review.session, options.port) as address:
        print(f"Answer at {address}\nEach answer is saved at once. Ctrl-C stops.", flush=True)
        if not options.no_browser:
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        while True:
            try:
                record = announced(review.conduct(), only, describe=advice)
            except (UserError, TrainingError, OSError) as error:
                review.session.end("failed", str(error), ["Your answers are saved."])
                time.sleep(_LINGER_SECONDS)
                raise
            try:
                if offer := len(review.test_questions(record)):
                    (only.folder / _OFFERED_FILE).touch()
                    print(f"To test the router, answer {offer} more case(s) on the page, or later:")
                    print(f"  deferkit review {shlex.quote(str(only.folder))}")
                print("Close the page or press Ctrl-C to finish.", flush=True)
                assert record["verdict"] is not None
                text = record["verdict"]["text"]
                review.session.end("finished", text, findings(record), str(only.folder), offer)
                if not review.reopen(record):
                    return record
            except KeyboardInterrupt:
                return record


def _pair(text: str) -> tuple[str, str]:
    first, _, second = text.rpartition("=")
    if not first or not second:
        raise argparse.ArgumentTypeError(f"write two names with = between them, not {text!r}")
    return first, second

"""Taking a run that waits for a person through its rounds, as the answers come in on the page."""

import importlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from deferkit.core import migrations
from deferkit.core.code_digests import targets_in
from deferkit.core.components import build, require_trusted
from deferkit.core.errors import UserError, require
from deferkit.core.files import write_text
from deferkit.core.records import RECORD_FORMAT, Record
from deferkit.core.run_folder import (
    CONFIG_FILE,
    DECISIONS_FILE,
    OUTDATED_FILE,
    check_format,
    read_record,
)
from deferkit.data.source import DataSource
from deferkit.experts import Person
from deferkit.review.inbox import Inbox
from deferkit.review.person_answers import AnswersNeeded, PersonAnswers
from deferkit.review.question_files import PAGE_FILE
from deferkit.review.session import ReviewSession
from deferkit.review.shown_cases import ShownCases
from deferkit.runs.execution import Attempt
from deferkit.runs.identity import Run
from deferkit.runs.launching import complete
from deferkit.sheets.reading import read_sheet
from deferkit.training.ranks import ranks_on_a_node

_OFFERED_TEST_ANSWERS = 40
_USUAL = re.compile(r"(deferkit|torch\.optim|pytorch_lightning\.(callbacks|loggers))(\.\w+)+")


def inbox_of(run: Run) -> Inbox:
    source, seed = build(run.config["data"], DataSource, "data"), run.config["seed"]
    return Inbox(source, ShownCases(source.load(seed)), seed, run.folder)


def is_in_test_round(run: Run) -> bool:
    """Whether a finished run's test round was begun on the page, and then interrupted."""
    with suppress(UserError):
        return read_record(run.folder)["status"] == "finished" and (run.folder / PAGE_FILE).exists()
    return False


class Review:
    """Of a run that has questions out, or that can offer a test round."""

    def __init__(self, run: Run) -> None:
        attempt = Attempt(run)
        assert isinstance(attempt.asked, PersonAnswers)
        self._run, self._person = replace(run, forced=None), attempt.asked
        has_rounds = attempt.recipe.strategy and ranks_on_a_node(attempt.recipe.hardware) == 1
        self._builder = attempt.builder if has_rounds else None
        if self._builder:
            self._builder.train_with(attempt.fitter())
        self.session = ReviewSession(self._person.inbox, self._person.briefing)
        self.session.begin_round(self._person.questions_left())

    def conduct(self) -> Record:
        """Returns when the run has finished or failed."""
        person, session = self._person, self.session
        # The classifier is made ready while the first round is being answered.
        self._next_round(asks=False)
        while True:
            session.round_is_done.wait()
            session.has_changes = False
            person.refresh()
            try:
                self._next_round(asks=True)
            except AnswersNeeded as needed:
                person.ask(needed)
            else:
                record = complete(self._run)
                if record["status"] == "finished" and session.has_changes:
                    write_text(self._run.folder / OUTDATED_FILE, "An answer has changed.\n")
                elif record["status"] != "waiting":
                    return record
                person.refresh()
            session.begin_round(person.questions_left())

    def test_questions(self, record: Record) -> np.ndarray:
        """If the finished run has no test result, the random deferred cases that would give one."""
        if record["test"] is None or record["test"]["system_accuracy"] is not None:
            return np.zeros(0, dtype=int)
        self._person.refresh()
        deferred = read_sheet(self._run.folder / DECISIONS_FILE).text("defer") == "1"
        return self._person.missing_test_answers(deferred, _OFFERED_TEST_ANSWERS)

    def reopen(self, record: Record) -> bool:
        """Waits while a page shows the result, and says whether there is more to `conduct`."""
        if not self.session.wait_for_more():
            return False
        if self.session.has_changes:
            write_text(self._run.folder / OUTDATED_FILE, "An answer has changed.\n")
        else:
            self._person.ask_test_round(self.test_questions(record))
        self.session.begin_round(0)
        return True

    def _next_round(self, asks: bool) -> None:
        answers, builder = self._person.for_training(), self._builder
        if builder and answers.to_buy:
            with builder.threads():
                builder.offer(answers)
                view = builder.view
                if asks and builder.loop:
                    builder.loop.step(view)


def persons_run(
    path: Path, imported: Sequence[str] = (), table: Path | None = None, **expert: Any
) -> Run:
    """From its folder, or the latest in an `output_dir`. `table` and `expert` are set anew."""
    require(path.is_dir(), f"There is no folder {path}. Give the one that fit --ask wrote.")
    files = (
        [path / CONFIG_FILE] if (path / CONFIG_FILE).is_file() else path.glob(f"*/{CONFIG_FILE}")
    )
    found = {}
    for file in sorted(files, key=lambda each: each.stat().st_mtime_ns):
        with suppress(ValueError, KeyError, TypeError):
            stored = json.loads(file.read_text(encoding="utf-8"))
            if stored["config"]["expert"]["name"] == "person":
                found = {"file": file, **stored}
    require(found, f"{path} holds no run that asks a person. Start one with deferkit fit --ask 50.")
    check_format(found["file"], found.get("format"), RECORD_FORMAT)
    config = migrations.described(found["config"])
    require_trusted((name for name in targets_in(config) if not _is_usual(name)), imported)
    # Under that name, another kind of expert could call a function.
    build(config["expert"], Person, "expert")
    if table is not None:
        require("path" in config["data"], "This run reads no table. Leave out --data.")
        config["data"]["path"] = str(table)
    if (place := config["data"].get("path")) is not None:
        require(
            Path(place).expanduser().exists(),
            f"The run's table is not at {place}. Say where it is with --data TABLE.",
        )
    config["expert"] |= {key: value for key, value in expert.items() if value is not None}
    return Run.of(config | {"output_dir": str(found["file"].resolve().parents[1]), "force": False})


def _is_usual(name: str) -> bool:
    """A class that one of the usual packages itself defines, and not one that it only imports."""
    module, _, member = name.rpartition(".")
    with suppress(ImportError, AttributeError):
        found = _USUAL.fullmatch(name) and getattr(importlib.import_module(module), member)
        found = getattr(found, "library_class", found)
        return isinstance(found, type) and bool(_USUAL.fullmatch(f"{found.__module__}.{member}"))
    return False

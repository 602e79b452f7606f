"""Every answer that a person has given about a data set, whatever run asked for it."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from deferkit.core.errors import UserError
from deferkit.core.files import write_json
from deferkit.core.hashing import digest
from deferkit.core.records import check_format
from deferkit.review.marks import Marks

STORE_FORMAT = 1
STORES_FOLDER = ".answers"
UNPLACED = "its case is not in the table"


def store_path(output_dir: Path, case_identity: str) -> Path:
    return output_dir / STORES_FOLDER / f"{digest(case_identity)[:16]}.json"


@dataclass(frozen=True)
class Entry:
    answer: str | None  # a class, or None if the person passed on the case
    marks: Marks
    round: int  # 0 if the case was drawn at random


@dataclass(frozen=True)
class Question:
    case: str | None  # its id today, or None if it is no longer in the table
    marks: Marks
    round: int


@dataclass
class AnswerStore:
    """`entries` go by each case's id in the table that the store was last opened with."""

    entries: dict[str, Entry] = field(default_factory=dict)
    # The ids that version 0.1.0 put to the person at random.
    drawn: list[str] = field(default_factory=list)
    # Those that have asked questions.
    runs: list[str] = field(default_factory=list)
    # That of the table when the first question was asked.
    splitting: str = "stable"
    # By run, and by the id that its files gave.
    asked: dict[str, dict[str, Question]] = field(default_factory=dict)
    # By run, the ids of its latest round.
    waiting: dict[str, list[str]] = field(default_factory=dict)
    # Who gave each answer on the page.
    by: dict[str, str] = field(default_factory=dict)
    # Answers that are not in use: an entry's fields, with its `id`, `by` and a `reason`.
    set_aside: list[dict[str, Any]] = field(default_factory=list)
    # By file, the answers already read from it, so that a withdrawn one does not come back.
    taken: dict[str, dict[str, str | None]] = field(default_factory=dict)
    # Today's name for each old name of a class, or None if it is gone.
    renamed: dict[str, str | None] = field(default_factory=dict)
    # The other names of its table, the fingerprint of the latest, and its column of labels.
    identities: list[str] = field(default_factory=list)
    fingerprint: str = ""
    label: str | None = None

    @classmethod
    @contextmanager
    def opened(cls, path: Path) -> Iterator[Self]:
        """Changes are stored when the block ends without an error."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            store = cls.read(path) if path.exists() else cls()
            before = repr(store)
            yield store
            if repr(store) != before:
                write_json(path, {"format": STORE_FORMAT, **asdict(store)})

    def add(self, answers: dict[str, str | None], marks: dict[str, dict[str, str]]) -> None:
        """One sitting's answers. Only a pass can be replaced."""
        number = 1 + max((entry.round for entry in self.entries.values()), default=0)
        drawn = set(self.drawn)
        for case, answer in answers.items():
            if case not in self.entries or self.entries[case].answer is None:
                self.entries[case] = Entry(answer, marks[case], 0 if case in drawn else number)

    def put(self, question: Question, answer: str | None, by: str = "") -> None:
        """What the case had before is set aside, and so is an answer whose case is gone."""
        entry, case = Entry(answer, question.marks, question.round), question.case
        if case is None:
            self.keep(None, entry, by, UNPLACED)
            return
        if case in self.entries:
            entry = replace(entry, round=self.entries[case].round)
            self.withdraw(case, "changed")
        self.entries[case] = entry
        self.by |= {case: by} if by else {}

    def withdraw(self, case: str, reason: str = "withdrawn") -> None:
        self.keep(case, self.entries.pop(case), self.by.pop(case, ""), reason)

    def keep(self, case: str | None, entry: Entry, by: str, reason: str) -> None:
        self.set_aside.append({"id": case, **asdict(entry), "by": by, "reason": reason})

    def is_about(self, marks: dict[str, dict[str, str]]) -> bool:
        """Whether these are the cases that were answered, and not others with the same ids.

        A table may be corrected here and there, or have a column recoded, and still be the same.
        """
        changes = defaultdict(list)
        for case, now in marks.items():
            before = self.entries[case].marks
            for name in now.keys() & before.keys():
                changes[name].append(now[name] != before[name])
        changed = sum(sum(differs) > len(differs) / 5 for differs in changes.values())
        return not changed or changed < len(changes) / 2

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            stored = json.loads(path.read_text(encoding="utf-8"))
            check_format(path, stored["format"], STORE_FORMAT)
            entries = {case: Entry(**entry) for case, entry in stored["entries"].items()}
            asked = {
                run: {case: Question(**question) for case, question in questions.items()}
                for run, questions in stored.get("asked", {}).items()
            }
            plain = {key: value for key, value in stored.items() if key != "format"}
            return cls(**{"splitting": "stratified", **plain, "entries": entries, "asked": asked})
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
            raise UserError(
                f"{path} holds a person's answers and cannot be read ({error}). It was left as it "
                "is. Fix it, or restore it from a copy."
            ) from error

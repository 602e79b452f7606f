"""Every answer that a person has given about a data set, whatever run asked for it."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from filelock import FileLock

from deferkit.core.errors import UserError
from deferkit.core.files import write_json
from deferkit.core.hashing import digest
from deferkit.core.records import check_format

STORE_FORMAT = 1
STORES_FOLDER = ".answers"


def store_path(output_dir: Path, case_identity: str) -> Path:
    return output_dir / STORES_FOLDER / f"{digest(case_identity)[:16]}.json"


@dataclass(frozen=True)
class Entry:
    answer: str | None  # a class, or None if the person passed on the case
    marks: dict[str, str]  # a digest of the label and of each field that the person was shown
    round: int  # 0 if the case was drawn at random


@dataclass
class AnswerStore:
    """`drawn` are the ids that were put to the person at random. `runs` have asked questions.

    `splitting` is that of the table when the first question was asked.
    """

    entries: dict[str, Entry] = field(default_factory=dict)
    drawn: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    splitting: str = "stable"

    @classmethod
    @contextmanager
    def opened(cls, path: Path) -> Iterator[Self]:
        """Changes are stored when the block ends without an error."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            store = cls.read(path) if path.exists() else cls()
            before = asdict(store)
            yield store
            if asdict(store) != before:
                write_json(path, {"format": STORE_FORMAT, **asdict(store)})

    def add(self, answers: dict[str, str | None], marks: dict[str, dict[str, str]]) -> None:
        """One sitting's answers. Only a pass can be replaced."""
        number = 1 + max((entry.round for entry in self.entries.values()), default=0)
        drawn = set(self.drawn)
        for case, answer in answers.items():
            if case not in self.entries or self.entries[case].answer is None:
                self.entries[case] = Entry(answer, marks[case], 0 if case in drawn else number)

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
            return cls(
                entries, stored["drawn"], stored["runs"], stored.get("splitting", "stratified")
            )
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
            raise UserError(
                f"{path} holds a person's answers and cannot be read ({error}). It was left as it "
                "is. Mend it, or restore it from a copy."
            ) from error

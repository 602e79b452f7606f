"""Reading a `queries.csv` that a person has filled in."""

import difflib
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

from deferkit.core.errors import UserError, require
from deferkit.sheets.labels import canonical
from deferkit.sheets.reading import read_sheet
from deferkit.sheets.sheet import listed

PASS = "?"
_PROBLEMS_LISTED = 10


class AnswerReader:
    def __init__(self, ids: Collection[str], classes: tuple[str, ...]) -> None:
        self._ids, self._classes = ids, classes
        self._answers = {PASS: None} | {canonical(name): name for name in classes}

    def read(self, path: Path, earlier: Mapping[str, str]) -> dict[str, str | None]:
        """The class given for each id, or None for a pass. Blank answers are left out.

        Any problem refuses the whole file, so that nothing is taken on a guess.
        """
        sheet = read_sheet(path, expected=("id", "answer"))
        found: dict[str, str | None] = {}
        problems = []
        for position, cells in enumerate(zip(sheet.text("id"), sheet.text("answer"), strict=True)):
            if not cells[1]:
                continue
            try:
                case, answer = self._case(cells[0]), self._answer(cells[1])
                before = found.get(case) or earlier.get(case)
                require(
                    before is None or canonical(before) == canonical(answer or PASS),
                    f"case {case} already has the answer {before!r}, and an answer is never "
                    "replaced. Put that back, or clear the cell.",
                )
                found[case] = answer
            except UserError as problem:
                problems.append(f"{sheet.where(position)}: {problem}")
        if not found and not problems:
            problems += [
                f"The column 'answer' is empty, and {name!r} holds answers. Move them there."
                for name in sheet.names
                if name != sheet.find("id")
                and any(canonical(text) in self._answers for text in sheet.distinct(name)[0])
            ]
        if len(problems) > _PROBLEMS_LISTED:
            problems[_PROBLEMS_LISTED:] = [f"…and {len(problems) - _PROBLEMS_LISTED} more."]
        require(
            not problems,
            "\n  ".join([f"Correct {path} and run the command again. Nothing is lost.", *problems]),
        )
        return found

    def _case(self, text: str) -> str:
        matches = [text] if text in self._ids else self._respelt.get(_loosely(text), [])
        require(
            len(matches) == 1,
            f"the id {text!r} could be any of {listed(matches)}. Restore it as it was written."
            if matches
            else f"no case has the id {text!r}. Restore the id, or delete the row.",
        )
        return matches[0]

    def _answer(self, text: str) -> str | None:
        key = canonical(text)
        if key not in self._answers:
            close = difflib.get_close_matches(key, self._answers, n=1)
            hint = f"Did you mean {self._answers[close[0]] or PASS!r}? " if close else ""
            raise UserError(
                f"{text!r} is not a class. {hint}Write one of: {listed(self._classes)}; or {PASS} "
                "to pass."
            )
        return self._answers[key]

    @cached_property
    def _respelt(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for case in self._ids:
            spellings.setdefault(_loosely(case), []).append(case)
        return spellings


def _loosely(case: str) -> str:
    """A spreadsheet takes the id 007 for a number, and saves it as 7 or 7.0."""
    return canonical(case.lstrip("0") or "0" if case.isdigit() else case)

"""Where a person's answers come in: from files, from the page, and as corrections."""

import shlex
import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from deferkit.core.answer_store import AnswerStore, Entry, Question
from deferkit.core.errors import UserError, log, require
from deferkit.core.files import write_text
from deferkit.core.run_folder import (
    ANSWERS_FILE,
    FILLED_QUERY_FILES,
    OUTDATED_FILE,
    query_files,
    read_record,
)
from deferkit.data.source import DataSource
from deferkit.review.answer_file import PASS, AnswerReader
from deferkit.review.marks import LABEL, mark_of
from deferkit.review.question_files import PAGE_FILE, reference_of, returned_path, write_questions
from deferkit.review.shown_cases import ShownCases
from deferkit.review.table_store import TableStore
from deferkit.sheets.labels import Names, canonical
from deferkit.sheets.reading import read_sheet
from deferkit.sheets.sheet import listed

_HANDED_IN = "handed in"


class Inbox(TableStore):
    """Of the run in `folder`. Its store is shared with every run on the same cases."""

    def __init__(self, source: DataSource, cases: ShownCases, seed: int, folder: Path) -> None:
        super().__init__(source, cases, seed, folder.parent)
        self.folder, self.classes = folder, cases.dataset.classes
        self._names = Names(self.classes)
        self._splitting = getattr(source, "splitting", "stratified")
        self._table = getattr(source, "path", None)

    def collect(self) -> AnswerStore:
        """Take the answers in the files of every run that has asked, whatever its config."""
        with self.opened() as store:
            self._require_known_classes(store)
            for run in dict.fromkeys([*store.runs, self.folder.name]):
                for path in query_files(self.folder.parent / Path(run).name):
                    self._take(store, path, run, f"{run}/{path.name}")
        return store

    def hand_in(self, path: Path) -> int:
        """A filled file under any name. Returns how many answers were new."""
        with self.opened() as store:
            count = self._take(store, path, self.folder.name, _HANDED_IN)
            shutil.copyfile(path, returned_path(self.folder, path.suffix))
        return count

    def send(self, ids: Sequence[str], drawn: Sequence[str], briefing: Sequence[str]) -> None:
        """Put a round of questions to the person. `drawn` are those that no strategy chose."""
        self.close()
        marks, run = self.cases.marks(ids), self.folder.name
        require(
            all(each.keys() - {LABEL} for each in marks.values()),
            "No column is left to show to a person. Choose some with data.show.",
        )
        with self.opened() as store:
            number = store.next_round()
            for case in ids:
                question = Question(case, marks[case], 0 if case in drawn else number)
                store.asked.setdefault(run, {})[case] = question
                store.taken.get(_HANDED_IN, {}).pop(case, None)
            store.waiting[run] = list(ids)
            store.splitting = store.splitting if store.runs else self._splitting
            store.runs = sorted({*store.runs, run})
            self._claim(store)
        write_questions(self.folder, marks, self.cases.fields(ids), self.classes, briefing)

    def close(self) -> None:
        """Put the person's files away. They may have been saved again while the run trained."""
        self.collect()
        page = self.folder / PAGE_FILE
        sent = page.stat().st_mtime_ns if page.exists() else 0
        with self.opened() as store:
            for path in query_files(self.folder):
                has_answers = store.taken.pop(f"{self.folder.name}/{path.name}", None)
                if (
                    has_answers
                    or path.name not in FILLED_QUERY_FILES
                    or path.stat().st_mtime_ns > sent
                ):
                    path.replace(returned_path(self.folder, path.suffix))
                else:
                    path.unlink()
            store.waiting.pop(self.folder.name, None)
        page.unlink(missing_ok=True)

    def withdraw(self, case: str) -> None:
        with self.opened() as store:
            self._entry(store, case)
            store.withdraw(case)
        self.outdate_runs(case)

    def change(self, case: str, text: str) -> None:
        with self.opened() as store:
            entry = self._entry(store, case)
            answer = AnswerReader((), self.classes).answer(text)
            store.put(Question(case, entry.marks, entry.round), answer)
        self.outdate_runs(case)

    def rename(self, old: str, new: str, merge: bool = False) -> None:
        """Without `merge`, `new` must be a new class, or the label that replaced `old`."""
        require(
            self._names.find(old) is None,
            f"{old!r} is still a class. Write --rename OLD=NEW, with --data TABLE if the table "
            "has moved.",
        )
        with self.opened() as store:
            answer = AnswerReader((), self.classes).answer(new)
            require(
                merge or answer in (None, self._successor(store, old), *self._new_classes(store)),
                f"{answer!r} was already a class, so this would merge the answers {old!r} into "
                f"it. If you mean that, write --merge {shlex.quote(f'{old}={answer}')}.",
            )
            before = {case: self.class_of(store, e.answer) for case, e in store.entries.items()}
            store.renamed = {k: answer if v == old else v for k, v in store.renamed.items()}
            store.renamed[canonical(old)] = answer
        after = {case: self.class_of(store, e.answer) for case, e in store.entries.items()}
        self.outdate_runs(*(case for case in before if before[case] != after[case]))

    def class_of(self, store: AnswerStore, answer: str | None) -> str | None:
        """A stored answer under today's name."""
        if answer is None:
            return None
        place = self._names.find(answer)
        if place is not None:
            return self.classes[place]
        return store.renamed.get(canonical(answer), answer)

    def outdate_runs(self, *cases: str) -> None:
        """A finished run that used any of these answers is made again when next asked for."""
        for ledger in self.folder.parent.glob(f"*/{ANSWERS_FILE}"):
            with suppress(UserError):
                record, folder = read_record(ledger.parent), ledger.parent
                if (
                    record["status"] == "finished"
                    and record["config"]["expert"].get("name") == "person"
                    and set(cases).intersection(read_sheet(ledger).text("id"))
                ):
                    write_text(folder / OUTDATED_FILE, "An answer has changed.\n")

    def _entry(self, store: AnswerStore, case: str) -> Entry:
        require(
            case in store.entries, f"No answer is stored for the id {case!r}. See {ANSWERS_FILE}."
        )
        return store.entries[case]

    def _take(self, store: AnswerStore, path: Path, run: str, name: str) -> int:
        """A file's ids mean what they meant when it went out."""
        coded = {
            reference_of(given, question.marks): (given, question)
            for questions in store.asked.values()
            for given, question in questions.items()
        }
        by_id = _questions_by_id(store, run, is_loose=name == _HANDED_IN)
        # An id that has stood for two cases is told apart by its reference.
        keys = {
            code: given if given in by_id and by_id[given].case == q.case else code
            for code, (given, q) in coded.items()
        }
        questions = {keys[code]: question for code, (_, question) in coded.items()} | by_id
        earlier = {
            key: answer
            for key, question in questions.items()
            if question.case in store.entries
            and (answer := self.class_of(store, store.entries[str(question.case)].answer))
        }
        reader = AnswerReader(by_id, self.classes, keys, store.renamed)
        before = {key: self.class_of(store, a) for key, a in store.taken.get(name, {}).items()}
        found = reader.read(path, earlier, before)
        passed = {key for key in found if questions[key].case in store.entries} - earlier.keys()
        new = [key for key in found if key not in earlier and (found[key] or key not in passed)]
        for key in new:
            store.put(questions[key], found[key])
        if replaced := passed.intersection(new):
            self.outdate_runs(*(str(questions[key].case) for key in replaced))
        if found:
            store.taken[name] = before | found
        if moved := sum(questions[key].case not in (None, key) for key in new):
            log.info(f"The table's ids have changed. {moved} new answer(s) followed their cases.")
        return len(new)

    def _require_known_classes(self, store: AnswerStore) -> None:
        given = [self.class_of(store, entry.answer) for entry in store.entries.values()]
        if odd := sorted({name for name in given if name and name not in self.classes}):
            guess = self._successor(store, odd[0])
            guess = guess if guess in self._new_classes(store) else "NEW"
            table = ["--data", self._table] if self._table else []
            command = [str(self.folder.parent), *table, "--rename", f"{odd[0]}={guess}"]
            raise UserError(
                f"{sum(map(odd.__contains__, given))} stored answer(s) name a class that is not "
                f"in the table: {listed(odd)}. They are kept. Say what each is called now, or "
                f"{PASS} if it is gone, as in:\n  deferkit review {shlex.join(command)}"
            )

    def _new_classes(self, store: AnswerStore) -> list[str]:
        """Those that no stored answer names, and that no case had when it was asked about."""
        known = {mark for _, mark in _labels_when_asked(store)}
        known |= {mark_of(entry.answer) for entry in store.entries.values() if entry.answer}
        return [name for name in self.classes if mark_of(name) not in known]

    def _successor(self, store: AnswerStore, old: str) -> str | None:
        """Today's label of most cases that were labelled `old` when they were asked about."""
        cases = [case for case, mark in _labels_when_asked(store) if mark == mark_of(old)]
        labels = Counter(self.cases.label(case) for case in cases if case in self.cases.rows)
        return max(labels, key=labels.__getitem__, default=None)


def _labels_when_asked(store: AnswerStore) -> list[tuple[str, str | None]]:
    asked = [(q.case or "", q.marks) for each in store.asked.values() for q in each.values()]
    answered = [(case, entry.marks) for case, entry in store.entries.items()]
    return [(case, marks.get(LABEL)) for case, marks in (*asked, *answered)]


def _questions_by_id(store: AnswerStore, run: str, is_loose: bool) -> dict[str, Question]:
    """The run's own questions, and those ids of other runs that have only ever meant one case."""
    meanings: dict[str, dict[str | None, Question]] = {}
    for questions in store.asked.values():
        for given, question in questions.items():
            meanings.setdefault(given, {})[question.case] = question
    for case, entry in store.entries.items():
        meanings.setdefault(case, {case: Question(case, entry.marks, entry.round)})
    plain = {
        given: next(iter(found.values())) for given, found in meanings.items() if len(found) == 1
    }
    own = store.asked.get(run, {})
    return plain | {given: own[given] for given in own if given in plain or not is_loose}

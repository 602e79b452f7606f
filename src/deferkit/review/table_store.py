"""Finding a table's answer store, and its answers' cases, after the table has changed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from deferkit.core.answer_store import UNPLACED, AnswerStore, Entry, Marks, Question, store_path
from deferkit.core.errors import log, require
from deferkit.core.hashing import digest
from deferkit.core.migrations import cases_on_first_release_page
from deferkit.core.run_folder import CONFIG_FILE, query_files
from deferkit.data.source import DataSource
from deferkit.data.tables.table import Table
from deferkit.review.marks import LABEL, differing, located, marks_of
from deferkit.review.question_files import PAGE_FILE
from deferkit.review.shown_cases import ShownCases
from deferkit.sheets.labels import canonical
from deferkit.sheets.reading import read_sheet


class TableStore:
    """The store under `output_dir` that every run on these cases shares.

    If it `is_exact`, as for a function, an answer does not outlive a change to its case's cells.
    """

    def __init__(
        self,
        source: DataSource,
        cases: ShownCases,
        seed: int,
        output_dir: Path,
        is_exact: bool = False,
    ) -> None:
        self.cases, self._output_dir, self._is_exact = cases, output_dir, is_exact
        self._identity, self._fingerprint = source.case_identity(seed), source.fingerprint()
        label = getattr(source, "label", None)
        self._label = canonical(label) if label else None
        self._source, self._seed = source, seed
        self.path = self._find()

    @contextmanager
    def opened(self) -> Iterator[AnswerStore]:
        """The store, in terms of this table."""
        with AnswerStore.opened(self.path) as store:
            _adopt_old_questions(store, self._output_dir, self._fingerprint)
            if store.fingerprint != self._fingerprint and (store.entries or store.runs):
                _follow_the_table(store, self.path, self._as_shown_for(store))
                if self._is_exact:
                    self._set_changed_cases_aside(store)
                self._claim(store)
            yield store

    def marks(self, ids: Sequence[str]) -> dict[str, Marks]:
        return self.cases.marks(ids)

    def _set_changed_cases_aside(self, store: AnswerStore) -> None:
        now = self.marks(list(store.entries))
        changed = [
            case for case in now if differing(store.entries[case].marks, now[case]) - {LABEL}
        ]
        for case in changed:
            store.withdraw(case, UNPLACED)
        if changed:
            log.info(f"{len(changed)} case(s) have changed. Their answers are kept aside.")

    def _claim(self, store: AnswerStore) -> None:
        store.fingerprint, store.label = self._fingerprint, self._label
        store.identities = sorted({*store.identities, self._identity})

    def _as_shown_for(self, store: AnswerStore) -> ShownCases:
        """The cases, with the columns of any stored answer that shares none with today's."""
        names, source = {*map(canonical, self.cases.names())}, self._source
        stored = [marks for _, marks in _shown(store)]
        stored += [entry["marks"] for entry in store.set_aside]
        earlier = {name for marks in stored if not names & marks.keys() for name in marks}
        earlier -= {LABEL, self._label}
        if not (earlier and isinstance(source, Table)):
            return self.cases
        columns = tuple(name for name in source.read().names if canonical(name) in names | earlier)
        show = replace(source, show=columns).load(self._seed).show
        return ShownCases(replace(self.cases.dataset, show=show))

    def _find(self) -> Path:
        """That of this name, or else one whose cases are mostly in this table, with its labels."""
        own = store_path(self._output_dir, self._identity)
        if own.exists() or self.cases.dataset.show is None:
            return own
        stores = {path: AnswerStore.read(path) for path in sorted(own.parent.glob("[!.]*.json"))}
        for path, store in stores.items():
            if self._identity in store.identities:
                return path
        for path, store in sorted(stores.items(), key=lambda pair: -len(pair[1].entries)):
            _adopt_old_questions(store, self._output_dir)
            if store.label in (None, self._label) and _is_about(store, self._as_shown_for(store)):
                return path
        return own


def _is_about(store: AnswerStore, cases: ShownCases) -> bool:
    shown = _shown(store)
    if not (shown and shown[0][1].keys() & map(canonical, cases.names())):
        return False
    pairs = [(c, was) for c, (_, was) in zip(_located(shown, cases), shown, strict=True) if c]
    now = cases.marks([case for case, _ in pairs])
    # Without the name of its column, the labels themselves tell what was being asked.
    agreeing = sum(was.get(LABEL) in (None, now[case][LABEL]) for case, was in pairs)
    return 2 * len(pairs) > len(shown) and bool(store.label or agreeing >= 0.8 * len(pairs))


def _follow_the_table(store: AnswerStore, path: Path, cases: ShownCases) -> None:
    """Give each answer and question its case's id of today."""
    held = [(case, entry, store.by.get(case, "")) for case, entry in store.entries.items()]
    held += [
        (lost["id"], Entry(lost["answer"], lost["marks"], lost["round"]), lost["by"])
        for lost in store.set_aside
        if lost["reason"] == UNPLACED
    ]
    found = _located([*((case, entry.marks) for case, entry, _ in held), *_asked(store)], cases)
    places, of_questions = dict(zip(store.entries, found, strict=False)), iter(found[len(held) :])
    strangers = sum(new is None and old in cases.rows for old, new in places.items())
    require(
        strangers <= max(2, len(list(filter(None, places.values())))),
        f"{path} holds answers about a table with this name and these ids, but the cases "
        "themselves differ. If this is another table, rename it or choose another output_dir.",
    )
    store.entries, store.by = {}, {}
    store.set_aside = [entry for entry in store.set_aside if entry["reason"] != UNPLACED]
    for (old, entry, name), new in zip(held, found, strict=False):
        if new is None or new in store.entries:
            store.keep(old, entry, name, UNPLACED if new is None else "a second answer")
        else:
            store.entries[new] = entry
            store.by |= {new: name} if name else {}
    for questions in store.asked.values():
        questions |= {key: replace(q, case=next(of_questions)) for key, q in questions.items()}
    if moved := sum(new not in (None, old) for old, new in places.items()):
        log.info(f"The table's ids have changed. {moved} answer(s) followed their cases.")


def _adopt_old_questions(store: AnswerStore, output_dir: Path, fingerprint: str = "") -> None:
    """Without a page, 0.1.0's ids are trusted only if the table still has this fingerprint."""
    for run in [run for run in store.runs if run not in store.asked]:
        folder, shown = output_dir / Path(run).name, {}
        page, config = folder / PAGE_FILE, folder / CONFIG_FILE
        if page.is_file():
            shown = cases_on_first_release_page(page.read_text("utf-8"))
        elif config.is_file() and digest([fingerprint, ""])[:16] in config.read_text("utf-8"):
            sheets = [read_sheet(path, expected=["id"]) for path in query_files(folder)]
            shown = {case: {} for sheet in sheets for case in sheet.text("id")}
        for case, fields in shown.items():
            number = 0 if case in store.drawn else store.next_round()
            store.asked.setdefault(run, {})[case] = Question(case, marks_of(fields, None), number)


def _shown(store: AnswerStore) -> list[tuple[str | None, Marks]]:
    return [*((case, entry.marks) for case, entry in store.entries.items()), *_asked(store)]


def _asked(store: AnswerStore) -> list[tuple[str | None, Marks]]:
    pairs = (pair for questions in store.asked.values() for pair in questions.items())
    return [(question.case or given, question.marks) for given, question in pairs]


def _located(shown: list[tuple[str | None, Marks]], cases: ShownCases) -> list[str | None]:
    present = {case for case, _ in shown if case is not None and case in cases.rows}
    return located(shown, cases.marks(sorted(present)), cases.all_marks)

"""Where a run's answers come from when the expert is a person: it asks, and waits."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from deferkit import parallel
from deferkit.core.answers import Answers
from deferkit.core.cases import KEPT, NO_ANSWER, Dataset
from deferkit.core.errors import require
from deferkit.core.hashing import array_digest, digest
from deferkit.core.records import FILLED_QUERY_FILES, QUERIES_FILE
from deferkit.core.streams import case_uniforms, stream
from deferkit.data.source import DataSource
from deferkit.deferral.ledger import Oracle, answer_count
from deferkit.experts import Person
from deferkit.methods.answer_source import AnswerSource
from deferkit.methods.recipe import Recipe
from deferkit.policy.policy import Policy
from deferkit.review.answer_file import AnswerReader
from deferkit.review.answer_store import AnswerStore, store_path
from deferkit.review.page import shown_as_is, write_page
from deferkit.sheets.labels import canonical
from deferkit.sheets.writing import write_csv

_PAGE_FILE = "queries.html"
_RETURNED_FOLDER = "returned"
_SPLITS = ("train", "validation", "test")


class AnswersNeeded(Exception):
    """The run cannot go on until the person has seen these rows of the pool."""

    def __init__(self, rows: np.ndarray) -> None:
        super().__init__(rows)
        self.rows = rows


class _AskingOracle(Oracle):
    def __init__(self, available: np.ndarray) -> None:
        self.available = available

    def ask(self, rows: np.ndarray, experts: np.ndarray) -> np.ndarray:
        raise AnswersNeeded(rows)


class PersonAnswers:
    """Rows here run over all three splits in order. The pool comes first, so its rows agree."""

    def __init__(
        self, person: Person, source: DataSource, dataset: Dataset, recipe: Recipe, folder: Path
    ) -> None:
        self.recipe, self.dataset, self._names = recipe, dataset, person.names(dataset)
        self._seed, self._folder = recipe.settings.seed, folder
        self._test_answers_wanted = person.test_answers
        self._store_path = store_path(folder.parent, source.case_identity(self._seed))
        self._splitting = getattr(source, "splitting", "stratified")
        splits = [dataset.split(split) for split in _SPLITS]
        self._ids = np.concatenate([cases.ids for cases in splits])
        self._labels = np.concatenate([cases.labels for cases in splits])
        self._keys = np.concatenate([cases.keys for cases in splits])
        self._rows = {case: row for row, case in enumerate(self._ids)}
        self._pool = len(self._ids) - len(dataset.test)
        recorded = [person.answers(dataset, split, self._seed)[:, 0] for split in _SPLITS]
        self._recorded = np.concatenate(recorded)

        _require_blind_ids(dataset)
        store = parallel.from_first_rank(self._collect)
        # The table's own answer stands where there is one, so nobody is asked twice.
        self._open = self._recorded == NO_ANSWER
        self._given = np.full(len(self._ids), NO_ANSWER)
        self._rounds = np.zeros(len(self._ids), dtype=int)
        places = {canonical(label): place for place, label in enumerate(dataset.classes)}
        for case, entry in store.entries.items():
            if (row := self._rows.get(case)) is not None and self._open[row]:
                self._open[row] = False
                if entry.answer is not None and canonical(entry.answer) in places:
                    self._given[row] = places[canonical(entry.answer)]
                    self._rounds[row] = entry.round
        wanted, cases = person.test_answers, len(dataset.test)
        require(
            wanted <= cases, f"expert.test_answers is {wanted}, but there are {cases} test cases."
        )
        everywhere = self._missing_test_answers(np.ones(cases, dtype=bool))
        self._test_questions = everywhere if person.test_on == "all" else everywhere[:0]
        # A whole sample of all the cases, which version 0.1.0 asked for, serves as it is.
        self._asks_about_deferred = person.test_on == "deferred" and bool(len(everywhere))

    def for_training(self) -> AnswerSource:
        """The budget counts the person's answers. Those that the table came with are free."""
        settings, pool = self.recipe.settings, slice(self._pool)
        askable = self._open[pool].copy()
        askable[len(self.dataset.train) :] &= self.recipe.strategy is None
        most = int((self._recorded[pool] == NO_ANSWER).sum())
        require(most, "The table holds an answer for every case already. Use expert=column.")
        budget = answer_count(most, settings.label_fraction, settings.label_budget)
        rows = np.flatnonzero(self._given[pool] != NO_ANSWER)
        rows = rows[np.argsort(self._rounds[rows], kind="stable")][:budget]
        given = Answers.of((self._pool, 1), rows, 0, self._given[rows], self._rounds[rows])
        held = Answers.from_columns([self._recorded[pool]]).plus(given)
        missing = min(budget - len(given), int(askable.sum()))
        require(len(held) + missing, "The person has passed on every case. Add new cases.")
        oracle = _AskingOracle(askable[:, None])
        return AnswerSource(held, self._names, oracle, missing, are_prompt=False)

    def for_testing(self, policy: Policy) -> np.ndarray:
        if self._asks_about_deferred:
            inputs = self.dataset.test.inputs
            routes = parallel.from_first_rank(
                lambda: policy.rule.route(policy.verdicts(inputs).gain)
            )
            self._test_questions = self._missing_test_answers(routes != KEPT)
        if len(self._test_questions):
            raise AnswersNeeded(np.zeros(0, dtype=int))
        return self._drawn_test_answers()

    def _drawn_test_answers(self) -> np.ndarray:
        # A case that a strategy chose, under another split, is no random sample.
        drawn = np.where(self._rounds == 0, self._given, NO_ANSWER)
        return np.where(self._recorded == NO_ANSWER, drawn, self._recorded)[self._pool :, None]

    def ask(self, needed: AnswersNeeded) -> str:
        """Write the questions and their page, and return the instructions."""
        rows = stream(self._seed, "order").permutation([*needed.rows, *self._test_questions])
        ids = self._ids[rows].tolist()
        drawn = ids if self.recipe.strategy is None else self._ids[self._test_questions].tolist()
        self.close()
        with AnswerStore.opened(self._store_path) as store:
            store.drawn = sorted({*store.drawn} - {*ids} | {*drawn})
            store.splitting = store.splitting if store.runs else self._splitting
            store.runs = sorted({*store.runs, self._folder.name})
        write_page(self._folder / _PAGE_FILE, ids, self._shown(ids), self.dataset.classes)
        write_csv(self._folder / QUERIES_FILE, ("id", "answer"), ((case, "") for case in ids))
        held = int((self._given != NO_ANSWER).sum())
        return (
            f"Waiting for {len(ids)} answer(s); {held} given so far.\n"
            f"  1. Look at the cases in {self._folder / _PAGE_FILE}\n"
            f"  2. Fill in the answer column of {self._folder / QUERIES_FILE}, in full or in part\n"
            "  3. Run the same command again"
        )

    def close(self) -> None:
        """Put the person's files away. They may have been saved again while the run trained."""
        self._collect()
        returned = self._folder / _RETURNED_FOLDER
        for path in _filled_files(self._folder):
            returned.mkdir(exist_ok=True)
            taken = [int(old.stem) for old in returned.iterdir() if old.stem.isdecimal()]
            path.replace(returned / f"{max(taken, default=0) + 1}{path.suffix}")
        (self._folder / _PAGE_FILE).unlink(missing_ok=True)

    def _collect(self) -> AnswerStore:
        """Take the answers from every run that has asked about this data, whatever its config."""
        reader = AnswerReader(self._rows, self.dataset.classes)
        with AnswerStore.opened(self._store_path) as store:
            require(
                store.is_about(self._marks([case for case in store.entries if case in self._rows])),
                f"{self._store_path} holds answers about a table with this name and these ids, but "
                "the cases themselves differ. If this is another table, rename it or choose "
                "another output_dir.",
            )
            for name in dict.fromkeys([*store.runs, self._folder.name]):
                for path in _filled_files(self._folder.parent / Path(name).name):
                    earlier = {
                        c: e.answer for c, e in store.entries.items() if e.answer is not None
                    }
                    found = reader.read(path, earlier)
                    store.add(found, self._marks(list(found)))
        return store

    def _missing_test_answers(self, among: np.ndarray) -> np.ndarray:
        """The sample is the first of these test cases by lot, whatever was asked for other runs."""
        is_answered = self._drawn_test_answers()[:, 0] != NO_ANSWER
        rows = self._pool + np.flatnonzero(among & (is_answered | self._open[self._pool :]))
        rows = rows[np.argsort(case_uniforms(self._keys[rows], self._seed, "labelled"))]
        rows = rows[: self._test_answers_wanted]
        return rows[self._open[rows]]

    def _shown(self, ids: list[str]) -> list[dict[str, Any]]:
        if self.dataset.show is not None and ids:
            return self.dataset.show(ids)
        return [shown_as_is(self._inputs(self._rows[case])) for case in ids]

    def _marks(self, ids: list[str]) -> dict[str, dict[str, str]]:
        marks = {}
        for case, fields in zip(ids, self._shown(ids), strict=True):
            label = self.dataset.classes[self._labels[self._rows[case]]]
            marks[case] = {canonical(k): _mark(v) for k, v in {**fields, "": label}.items()}
        return marks

    def _inputs(self, row: int) -> np.ndarray:
        for cases in map(self.dataset.split, _SPLITS):
            if row < len(cases):
                break
            row -= len(cases)
        return cases.inputs[row]


def _mark(value: Any) -> str:
    is_image = isinstance(value, Image.Image)
    return (array_digest(np.asarray(value)) if is_image else digest(canonical(str(value))))[:8]


def _require_blind_ids(dataset: Dataset) -> None:
    """An id such as cat/54.png would show the person the label."""
    cases, names = dataset.train, [canonical(name) for name in dataset.classes]
    step = max(1, len(cases) // 200)
    telling = [
        max((name for name in names if name in canonical(case)), key=len, default="")
        == names[label]
        for case, label in zip(cases.ids[::step], cases.labels[::step], strict=True)
    ]
    require(
        np.mean(telling) < 0.99 or len(set(cases.labels[::step])) == 1,
        f"Ids such as {cases.ids[0]!r} hold the true label, and the person would see them. Give "
        "data.id a column of neutral ids.",
    )


def _filled_files(folder: Path) -> list[Path]:
    return [folder / name for name in FILLED_QUERY_FILES if (folder / name).is_file()]

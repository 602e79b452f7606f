"""Where a run's answers come from when the expert is a person: it asks, and waits."""

import shlex

import numpy as np

from deferkit import parallel
from deferkit.core.answer_store import UNPLACED
from deferkit.core.answers import ABSTAINED, Answers
from deferkit.core.cases import KEPT, NO_ANSWER
from deferkit.core.errors import require
from deferkit.core.run_folder import QUERIES_FILE
from deferkit.core.streams import stream
from deferkit.data.tables.splits import SPLITS
from deferkit.deferral.ledger import Oracle, answer_count
from deferkit.experts import Person
from deferkit.methods.answer_source import AnswerSource
from deferkit.policy.policy import Policy
from deferkit.review.expert_answers import ExpertAnswers
from deferkit.review.inbox import Inbox
from deferkit.review.question_files import PAGE_FILE, WORKBOOK_FILE
from deferkit.review.shown_cases import ShownCases


class AnswersNeeded(Exception):
    """The run cannot go on until the person has seen these rows of the pool."""

    def __init__(self, rows: np.ndarray, are_chosen: bool = False) -> None:
        super().__init__(rows)
        self.rows, self.are_chosen = rows, are_chosen


class _AskingOracle(Oracle):
    def __init__(self, available: np.ndarray) -> None:
        self.available = available

    def ask(self, rows: np.ndarray, experts: np.ndarray) -> np.ndarray:
        raise AnswersNeeded(rows, self.chooses)


class PersonAnswers(ExpertAnswers):
    """Rows here are those of `ShownCases`."""

    expert: Person

    def __post_init__(self) -> None:
        super().__post_init__()
        person, dataset = self.expert, self.dataset
        require(
            len(dataset.classes) > 1, "List the answers that a person can give in data.classes."
        )
        self._names = person.names(dataset)
        wanted, cases = person.test_answers, len(dataset.test)
        require(
            wanted <= cases, f"expert.test_answers is {wanted}, but there are {cases} test cases."
        )
        self._cases = ShownCases(dataset)
        self._ids = self._cases.ids
        recorded = [person.answers(dataset, split, self._seed)[:, 0] for split in SPLITS]
        self._recorded = np.concatenate(recorded)
        label = getattr(self.source, "label", None)
        question = f"What is the {label} of this case?" if label else "What is this?"
        self.briefing = [person.question or question, *filter(None, [person.guidance])]
        self.inbox = Inbox(self.source, self._cases, self._seed, self.folder)
        self.refresh()

    def refresh(self) -> None:
        """Take in whatever has been answered by now."""
        store, classes = parallel.from_first_rank(self.inbox.collect), self.dataset.classes
        # The table's own answer stands where there is one, so nobody is asked twice.
        self._open = self._recorded == NO_ANSWER
        self._given = np.full(len(self._ids), NO_ANSWER)
        self._rounds = np.zeros(len(self._ids), dtype=int)
        for case, entry in store.entries.items():
            row = self._cases.rows.get(case)
            if row is not None and self._open[row]:
                self._open[row] = False
                answer = self.inbox.class_of(store, entry.answer)
                # "Can't tell" is an answer too. Replacing such cases would leave only easy ones.
                self._given[row] = ABSTAINED if answer is None else classes.index(answer)
                self._rounds[row] = entry.round
        # A case that a strategy chose, under another split, is no random sample.
        drawn = np.where(self._rounds == 0, self._given, NO_ANSWER)[self._pool :]
        self.test_round = Answers.from_columns([drawn])
        self._test_answers = np.where(drawn == NO_ANSWER, self._recorded[self._pool :], drawn)
        self.reviewers = store.by
        self._asked = {each.case for run in store.asked.values() for each in run.values()}
        every_case = np.ones(len(self.dataset.test), dtype=bool)
        everywhere = self.missing_test_answers(every_case, self.expert.test_answers)
        self._test_questions = everywhere if self.expert.test_on == "all" else everywhere[:0]
        # A whole sample of all the cases, which version 0.1.0 asked for, serves as it is.
        self._asks_about_deferred = self.expert.test_on == "deferred" and bool(len(everywhere))
        self._unplaced = sum(entry["reason"] == UNPLACED for entry in store.set_aside)

    def note(self) -> str:
        """What to tell the user about stored answers that the run will not use."""
        notes, stored = [], int((self._given[: self._pool] != NO_ANSWER).sum())
        if self._unplaced:
            notes.append(
                f"{self._unplaced} answer(s) are about cases that are not in the table. They are "
                "kept."
            )
        if stored > (self.recipe.settings.label_budget or stored):
            notes.append(f"{stored} answers are stored. To use them all, raise the budget to that.")
        return " ".join(notes)

    def questions_left(self) -> int:
        """At most, with those of the round that is out."""
        later = self.expert.test_answers * self._asks_about_deferred
        to_buy = self.for_training().to_buy
        return to_buy and to_buy + later + len(self._test_questions)

    def for_training(self) -> AnswerSource:
        """The budget counts the person's answers. Those that the table came with are free."""
        settings, pool = self.recipe.settings, slice(self._pool)
        askable = self._open[pool].copy()
        askable[len(self.dataset.train) :] &= self.recipe.strategy is None
        most = int((self._recorded[pool] == NO_ANSWER).sum())
        require(most, "The table holds an answer for every case already. Use expert=column.")
        budget = answer_count(most, settings.label_fraction, settings.label_budget)
        rows = np.flatnonzero(self._given[pool] != NO_ANSWER)
        rows = rows[np.argsort(self._rounds[rows], kind="stable")]
        # Cutting a certificate's answers down to a lowered budget would leave no random sample.
        rows = rows[:budget] if settings.agreement is None else rows
        given = Answers.of((self._pool, 1), rows, 0, self._given[rows], self._rounds[rows])
        held = Answers.from_columns([self._recorded[pool]]).plus(given)
        missing = min(max(0, budget - len(given)), int(askable.sum()))
        oracle = _AskingOracle(askable[:, None])
        oracle.chooses = self.recipe.strategy is not None
        skipped = [row for row in np.flatnonzero(askable).tolist() if self._ids[row] in self._asked]
        return AnswerSource(held, self._names, oracle, missing, False, skipped)

    def for_testing(self, policy: Policy) -> np.ndarray:
        if self._asks_about_deferred:
            test, wanted = self.dataset.test, self.expert.test_answers
            routes = parallel.from_first_rank(lambda: policy.rule.route(policy.predict(test).gain))
            self._test_questions = self.missing_test_answers(routes != KEPT, wanted)
        if len(self._test_questions):
            raise AnswersNeeded(np.zeros(0, dtype=int))
        return self._test_answers[:, None]

    def close(self) -> None:
        parallel.from_first_rank(self.inbox.close)

    def ask(self, needed: AnswersNeeded) -> str:
        """Write the questions and their page, and return the instructions."""
        rows = stream(self._seed, "order").permutation([*needed.rows, *self._test_questions])
        ids = self._ids[rows].tolist()
        drawn = self._ids[self._test_questions].tolist() if needed.are_chosen else ids
        self.inbox.send(ids, drawn, self.briefing)
        held, folder = int((self._given != NO_ANSWER).sum()), self.folder
        return (
            f"Waiting for {len(ids)} answer(s); {held} given so far. To answer in a browser:\n"
            f"  deferkit review {shlex.quote(str(folder))}\n"
            "Or in a spreadsheet:\n"
            f"  1. Fill in the answer column of {folder / WORKBOOK_FILE}, in full or in part\n"
            f"     (or of {folder / QUERIES_FILE}, whose cases are in {PAGE_FILE})\n"
            "  2. Run the same command again"
        )

    def ask_test_round(self, rows: np.ndarray) -> None:
        """Ask about these test cases, which the run's own settings did not call for."""
        self._test_questions = rows
        self.ask(AnswersNeeded(rows[:0]))

    def missing_test_answers(self, among: np.ndarray, count: int) -> np.ndarray:
        """The open ones in a sample of these test cases, whatever was asked for other runs."""
        is_answerable = (self._test_answers != NO_ANSWER) | self._open[self._pool :]
        rows = self._pool + self._sample(among & is_answerable, count)
        return rows[self._open[rows]]

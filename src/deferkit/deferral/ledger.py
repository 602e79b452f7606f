"""The answers that were paid for, and the oracle that holds the rest.

Both index a *pool*: the training cases followed by the validation cases.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from deferkit.core.answers import ABSTAINED, NO_ANSWER, Answers, repeats
from deferkit.core.errors import require
from deferkit.core.streams import case_uniforms

_STORED = ("rows", "experts", "answers", "rounds")


class Feedback(NamedTuple):
    """What a learner is told about the experts on some cases.

    Args:
        correct: (N, E), whether each expert was right; from 0 to 1 where that is imputed.
        observed: (N, E), whether anything is known. An abstention tells nothing here.
        answers: (N, E) classes, with `NO_ANSWER` where unknown or imputed.
    """

    correct: np.ndarray
    observed: np.ndarray
    answers: np.ndarray

    @classmethod
    def of(cls, answers: Answers, labels: np.ndarray) -> "Feedback":
        table = answers.compact()
        correct, observed = (table == labels[:, None]).astype(np.float32), table != NO_ANSWER
        observed &= table != ABSTAINED
        if repeats(answers.rows, answers.experts).any():
            # A pool's several answers to a case count by the fraction of them that is right.
            given = answers.where(answers.values != ABSTAINED)
            pairs, correct[:], counts = (given.rows, given.experts), 0, np.zeros_like(correct)
            np.add.at(correct, pairs, given.values == labels[given.rows])
            np.add.at(counts, pairs, 1)
            correct, observed = correct / np.maximum(counts, 1), counts > 0
            table = np.where((counts > 1) | (observed & (table == ABSTAINED)), NO_ANSWER, table)
        return cls(correct, observed, table)

    @classmethod
    def imputed(cls, correct: np.ndarray, observed: np.ndarray | None = None) -> "Feedback":
        observed = np.ones(correct.shape, dtype=bool) if observed is None else observed
        answers = np.full(correct.shape, NO_ANSWER)
        return cls((correct * observed).astype(np.float32), observed, answers)

    def filled_with(self, chances: np.ndarray) -> "Feedback":
        """What is known, and these probabilities of a right answer wherever nothing is."""
        correct = np.where(self.observed, self.correct, chances)
        return Feedback.imputed(correct)._replace(answers=self.answers)

    def take(self, rows: np.ndarray | slice) -> "Feedback":
        return Feedback(*(array[rows] for array in self))


class Oracle:
    """Gives an answer only when asked for it.

    Args:
        answers: All that could be had about the pool: triples, or an (N, E) array of classes with
            `NO_ANSWER` in the gaps.
    """

    # Whether a strategy chooses the questions, whose rounds are then numbered.
    chooses = False

    def __init__(self, answers: Answers | np.ndarray) -> None:
        self._answers = answers if isinstance(answers, Answers) else Answers.from_columns(answers.T)

    @cached_property
    def available(self) -> np.ndarray:
        """(N, E): whether each expert can be asked about each case."""
        return self._answers.dense(True, False)

    def ask(self, rows: np.ndarray, experts: np.ndarray) -> np.ndarray:
        """A pair that is repeated gets a pool's next answer."""
        rows, experts = np.broadcast_arrays(rows, experts)
        return self._answers.at(rows, experts, repeats(rows, experts))

    def open_questions(self, bought: Answers) -> tuple[np.ndarray, np.ndarray]:
        """The rows and experts of all that can still be asked."""
        answers = getattr(self, "_answers", None)
        rows, experts = (
            np.nonzero(self.available) if answers is None else (answers.rows, answers.experts)
        )
        unbought = bought.at(rows, experts) == NO_ANSWER
        # A subclass or a caller may have withdrawn some.
        if "available" in vars(self):
            unbought &= self.available[rows, experts]
        return rows[unbought], experts[unbought]


class Ledger:
    """The answers that were paid for. It only grows, and `bought` is its value at any moment.

    Args:
        ids: The id of each case of the pool.
        experts: The experts' names.
    """

    def __init__(self, ids: np.ndarray, experts: tuple[str, ...]) -> None:
        self.ids, self.experts = ids, experts
        self.bought = Answers.of((len(ids), len(experts)))

    def __len__(self) -> int:
        return len(self.bought)

    def record(
        self,
        rows: np.ndarray,
        experts: np.ndarray,
        answers: np.ndarray,
        round_number: int | np.ndarray = 0,
    ) -> None:
        """Round 0 holds the answers that no query strategy chose."""
        if (self.bought.at(rows, experts) != NO_ANSWER).any():
            raise ValueError("An answer in the ledger is never replaced.")
        if (answers == NO_ANSWER).any():
            raise ValueError("A missing answer cannot be recorded.")
        new = Answers.of(self.bought.shape, rows, experts, answers, round_number)
        self.bought = self.bought.plus(new)

    def up_to(self, round_number: int) -> Answers:
        return self.bought.where(self.bought.rounds <= round_number)

    def entries(self) -> Iterator[tuple[str, str, int, int]]:
        """(case id, expert, answer, round), by round."""
        triples = zip(*self.state_dict().values(), strict=True)
        for row, expert, answer, number in sorted(triples, key=lambda triple: triple[3]):
            yield self.ids[row], self.experts[expert], answer, number

    def state_dict(self) -> dict[str, Any]:
        bought = self.bought
        columns = bought.rows, bought.experts, bought.values, bought.rounds
        return {name: column.tolist() for name, column in zip(_STORED, columns, strict=True)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """An older checkpoint takes away none of the answers that were paid for since."""
        stored = Answers.of(self.bought.shape, *(state[name] for name in _STORED))
        is_later = stored.at(self.bought.rows, self.bought.experts) == NO_ANSWER
        self.bought = stored.plus(self.bought.where(is_later))

    # The rest are (cases, experts) arrays, made on demand. With many experts, use `bought`.

    def feedback(self, labels: np.ndarray) -> Feedback:
        return Feedback.of(self.bought, labels)

    @property
    def answers(self) -> np.ndarray:
        return self.bought.dense()

    @property
    def observed(self) -> np.ndarray:
        return self.bought.dense(True, False)


def answer_count(available: int, label_fraction: float | None, label_budget: int | None) -> int:
    """How many answers a run may use, out of those that could be had."""
    require(
        available > 0,
        "The expert has answered no training or validation case. Fill in some answers, or use "
        "expert=person to be asked for them.",
    )
    if label_budget is not None:
        require(
            1 <= label_budget <= available,
            f"label_budget is {label_budget}, but it must be from 1 to {available}, the number of "
            "answers that the training and validation cases offer.",
        )
        return label_budget
    count = available if label_fraction is None else round(label_fraction * available)
    require(
        1 <= count <= available,
        f"label_fraction={label_fraction} leaves {count} of {available} answers. Choose from "
        f"{1 / available:.2g} to 1, or give a count as label_budget.",
    )
    return count


def is_about_a_copy(
    contents: np.ndarray | None, bought: Answers, rows: np.ndarray, experts: np.ndarray
) -> np.ndarray:
    """Whether an equal case was put to each question's expert, or comes earlier in the list."""
    is_copy = np.full(len(bought) + len(rows), contents is not None)
    if contents is not None:
        cases = np.unique(contents, return_inverse=True)[1][np.concatenate([bought.rows, rows])]
        pairs = cases * bought.shape[1] + np.concatenate([bought.experts, experts])
        is_copy[np.unique(pairs, return_index=True)[1]] = False
    return is_copy[len(bought) :]


def random_questions(
    available: tuple[np.ndarray, np.ndarray],
    keys: np.ndarray,
    training_cases: int,
    count: int,
    seed: int,
    is_copy: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Rows and experts of `count` answers, shared in proportion between training and validation.

    With one seed, a smaller count picks a subset of a larger one.
    """
    rows, experts = available
    # Every case's first answer comes before any second one.
    draws = repeats(rows, experts).astype(float) + is_copy
    for expert in np.unique(experts).tolist():
        own = experts == expert
        draws[own] += case_uniforms(keys[rows[own]], seed, "labelled", expert)
    order = np.argsort(draws, kind="stable")
    train, validation = order[rows[order] < training_cases], order[rows[order] >= training_cases]
    from_train = min(len(train), max(1, round(count * len(train) / len(order))))
    chosen = np.sort(np.concatenate([train[:from_train], validation[: count - from_train]]))
    return rows[chosen], experts[chosen]

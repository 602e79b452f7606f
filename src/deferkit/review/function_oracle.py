"""Asking a function, where each answer costs money: none is lost, and none is bought twice."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from deferkit.core.answers import ABSTAINED, NO_ANSWER, Answers
from deferkit.core.errors import UserError, reason_of
from deferkit.deferral.ledger import Oracle, answer_count
from deferkit.methods.answer_source import AnswerSource
from deferkit.sheets.labels import ABSTENTIONS, TRUTH, Names, canonical
from deferkit.sheets.limits import MAX_CLASSES
from deferkit.sheets.sheet import listed

# By case id: the text of its answer, and the round that chose it or 0.
Stored = dict[str, tuple[str | None, int]]
_LONGEST_CLASS = 100
_TRUTHS = TRUTH | {"0": 0, "1": 1}
_SAFE = "Every answer so far is kept, and will not be asked for again."


class FunctionOracle(Oracle):
    """`call` takes ids to answers, and `save` is given those of each call before anything else.

    If the classes `may_grow`, any short answer is one. `recorded` are answers that came with the
    cases. Rounds are numbered only if a strategy `chooses` the questions.
    """

    def __init__(
        self,
        call: Callable[[list[str]], Any],
        save: Callable[[Stored], None],
        stored: Stored,
        ids: np.ndarray,
        recorded: np.ndarray,
        classes: Sequence[str],
        *,
        may_grow: bool = False,
        chooses: bool = False,
        batch: int = 10,
        abstentions: Iterable[str] = ABSTENTIONS,
    ) -> None:
        self._call, self._save, self._ids, self._batch = call, save, ids, batch
        self.classes, self._may_grow, self.chooses = list(classes), may_grow, chooses
        self._names, self._abstentions = Names(classes), {*map(canonical, abstentions)}
        self.said, self._rounds = recorded.astype(np.int64), np.zeros(len(ids), int)
        self._is_free = recorded != NO_ANSWER
        for row, case in enumerate(ids):
            if case in stored and not self._is_free[row]:
                self.said[row], self._rounds[row] = self._place(stored[case][0]), stored[case][1]

    def source(
        self, pool: int, names: tuple[str, ...], fraction: Any, budget: Any, spare: int = 0
    ) -> AnswerSource:
        """For the first `pool` cases. Up to `spare` answers about the others are not counted."""
        is_bought = (self.said != NO_ANSWER) & ~self._is_free
        spent = is_bought[:pool].sum() + max(0, is_bought[pool:].sum() - spare)
        left = answer_count(int((~self._is_free[:pool]).sum()), fraction, budget) - spent
        rows = np.flatnonzero(self.said[:pool] != NO_ANSWER)
        held = Answers.of((pool, 1), rows, 0, self.said[rows], self._rounds[rows])
        self.available = (self.said[:pool] == NO_ANSWER)[:, None]
        return AnswerSource(held, names, self, max(0, int(left)))

    def ask(self, rows: np.ndarray, experts: np.ndarray) -> np.ndarray:
        new = rows[self.said[rows] == NO_ANSWER]
        self._rounds[new] = number = int(self._rounds.max()) + 1 if self.chooses else 0
        for start in range(0, len(new), self._batch):
            part = new[start : start + self._batch]
            ids = self._ids[part].tolist()
            given = self._called(ids)
            texts = [*map(_text_of, given)]
            self._save({case: (text, number) for case, text in zip(ids, texts, strict=True)})
            self.said[part] = [*map(self._place, texts)]
            for place in np.flatnonzero(self.said[part] == NO_ANSWER)[:1]:
                kind = "the name of a class"
                if not self._may_grow:
                    kind = f"one of the classes ({listed(self.classes)})"
                raise UserError(
                    f"The expert's function answered {given[place]!r:.80} for the case "
                    f"{ids[place]}, which is not {kind}. Return one, or 'unsure' to abstain. "
                    + _SAFE
                )
        return self.said[rows]

    def _called(self, ids: list[str]) -> list[Any]:
        try:
            given = self._call(ids)
            is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping | set)
            answers = (
                list(np.asarray(given) if hasattr(given, "shape") else given) if is_list else []
            )
        except Exception as error:
            raise UserError(
                f"The expert's function raised {type(error).__name__}: {reason_of(error)}. Fix the "
                f"cause and fit again. {_SAFE}"
            ) from error
        if len(answers) != len(ids):
            found = f"{len(answers)} answer(s)" if is_list else f"{given!r:.80}"
            raise UserError(
                f"The expert's function was given {len(ids)} case(s), and returned {found}. Return "
                f"a list with an answer for each case, in order. {_SAFE}"
            )
        return answers

    def _place(self, text: str | None) -> int:
        """`NO_ANSWER` for nonsense, which is asked about again by a later fit."""
        if not text:
            return NO_ANSWER
        if (place := self._names.find(text)) is not None:
            return place
        if (key := canonical(text)) in self._abstentions:
            return ABSTAINED
        if key in _TRUTHS and [*map(canonical, self.classes)] in (["false", "true"], ["0", "1"]):
            return _TRUTHS[key]
        if not self._may_grow or len(text) > _LONGEST_CLASS or len(self.classes) >= MAX_CLASSES:
            return NO_ANSWER
        self.classes.append(text)
        self._names = Names(self.classes)
        return len(self.classes) - 1


def _text_of(answer: Any) -> str | None:
    """None for what can be no class, such as a list, NaN or a probability."""
    if isinstance(answer, np.ndarray | np.generic) and answer.size == 1:
        answer = answer.item()
    if isinstance(answer, str | bool):
        return str(answer).strip()
    return str(int(answer)) if isinstance(answer, Real) and answer % 1 == 0 else None  # type: ignore[call-overload]

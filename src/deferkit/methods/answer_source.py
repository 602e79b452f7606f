"""The answers that a policy may learn from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from deferkit.core.answers import NO_ANSWER, Answers, repeats
from deferkit.core.cases import Dataset
from deferkit.data.case_pool import oracle_of
from deferkit.deferral.function_oracle import FunctionOracle
from deferkit.deferral.ledger import Oracle, answer_count
from deferkit.experts import Expert
from deferkit.methods.recipe import Recipe


@dataclass(frozen=True)
class AnswerSource:
    """Answers about the training cases followed by the validation cases.

    Args:
        held: Those already paid for.
        experts: The experts' names.
        oracle: Whom to ask for more.
        to_buy: How many more to ask for.
        are_prompt: Whether the oracle answers soon enough for training to wait.
        unanswered: The rows about which a question was put, and no answer came.
    """

    held: Answers
    experts: tuple[str, ...] = ("expert",)
    oracle: Oracle | None = None
    to_buy: int = 0
    are_prompt: bool = True
    unanswered: Sequence[int] = ()

    @classmethod
    def of(cls, expert: Expert, dataset: Dataset, recipe: Recipe) -> Self:
        """An expert who has the answers ready, and as many of them as the recipe allows."""
        settings, names, train = recipe.settings, expert.names(dataset), len(dataset.train)
        nothing = Answers.of((train + len(dataset.validation), len(names)))
        oracle = oracle_of(dataset, expert, settings.seed)
        rows, experts = oracle.open_questions(nothing)
        # A strategy asks about training cases only, and about each once.
        askable = (rows < train) & (repeats(rows, experts) == 0)
        on_offer = len(rows if recipe.strategy is None else rows[askable])
        count = answer_count(on_offer, settings.label_fraction, settings.label_budget)
        return cls(nothing, names, oracle, count)

    def asking(self, oracle: FunctionOracle, recipe: Recipe, spare: int = 0) -> Self:
        """These answers, which are free, and a function's about the other cases.

        Its stored answers count towards the budget, except for up to `spare` about other cases.
        """
        settings, is_open = recipe.settings, self.held.dense()[:, 0] == NO_ANSWER
        stored = oracle.held(len(is_open))
        bought = stored.where(is_open[stored.rows] & (stored.values != NO_ANSWER))
        spent = len(bought) + max(0, len(oracle.store.entries) - len(stored) - spare)
        budget = answer_count(int(is_open.sum()), settings.label_fraction, settings.label_budget)
        held = self.held.plus(bought)
        oracle.available, oracle.chooses = held.dense(False, True), recipe.strategy is not None
        to_buy = max(0, budget - spent)
        unanswered = stored.rows[stored.values == NO_ANSWER].tolist()
        return replace(self, held=held, oracle=oracle, to_buy=to_buy, unanswered=unanswered)

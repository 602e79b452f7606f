"""A split's decisions, and the metrics that follow from them."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from deferkit.core.answers import ABSTAINED
from deferkit.core.cases import KEPT, NO_ANSWER
from deferkit.core.records import Scores
from deferkit.core.task import Costs
from deferkit.metrics.audits import AuditedEstimate
from deferkit.metrics.estimates import FEWEST_ANSWERS, Estimate, Selection, estimated


@dataclass(frozen=True)
class Decisions:
    labels: np.ndarray  # (N,)
    predictions: np.ndarray  # (N,)
    assigned: np.ndarray  # (N,): an expert's position, or KEPT
    answers: np.ndarray  # (N, E), NO_ANSWER where unknown
    # The expert meant by "the expert alone" in a team. It is chosen before the test is read.
    reference: int = 0
    stakes: np.ndarray | None = None  # (N,): what multiplies the cost of each decision
    # (N, E): the decision that each answer leads to, where that is not the answer itself.
    decided: np.ndarray | None = None
    groups: np.ndarray | None = None  # (N,): equal for cases that are not independent
    # (N, E) or (N, 1) kinds and probabilities of a right answer, unless answers are a random
    # sample.
    selection: Selection | None = None
    # (N,): in a router's own log, the probability that the label is known and not `NO_ANSWER`.
    review_probability: np.ndarray | None = None
    # (N,): the fraction of the deferred cases like this one that an expert really got to.
    reached: np.ndarray | None = None

    @cached_property
    def consulted(self) -> np.ndarray:
        """For each case, the expert it went to, or else the reference expert."""
        return np.where(self.assigned == KEPT, self.reference, self.assigned)

    @cached_property
    def consulted_answers(self) -> np.ndarray:
        return self._of_consulted(self.answers)

    @cached_property
    def team_answers(self) -> np.ndarray:
        """A case whose expert abstains falls back to the model."""
        by_model = (self.assigned == KEPT) | (self.consulted_answers == ABSTAINED)
        decided = self.answers if self.decided is None else self.decided
        return np.where(by_model, self.predictions, self._of_consulted(decided))

    def right(self, answers: np.ndarray) -> np.ndarray:
        """1 or 0 for each case, and NaN where there is no answer or no label."""
        return np.where((answers == NO_ANSWER) | (self.labels < 0), np.nan, answers == self.labels)

    def right_if_asked(self, expert: int) -> np.ndarray:
        """`right` for that expert's answers, with the model's in place of an abstention."""
        answers = self.answers[:, expert]
        return self.right(np.where(answers == ABSTAINED, self.predictions, answers))

    def routed(self, assigned: np.ndarray) -> Self:
        """With other routes, on which an expert gets to every deferred case."""
        return replace(self, assigned=assigned, reached=None)

    def model_alone(self) -> Self:
        return self.routed(np.full(len(self.labels), KEPT))

    def expert_alone(self) -> Self:
        """Every case is reviewed. After an abstention the model decides, as it does in a team."""
        return replace(self, decided=None).routed(np.full(len(self.labels), self.reference))

    def take(self, rows: np.ndarray) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        taken: Any = {name: v[rows] for name, v in values.items() if isinstance(v, np.ndarray)}
        if self.selection:
            kinds, expected = self.selection
            taken["selection"] = Selection(
                kinds[rows], None if expected is None else expected[rows]
            )
        return replace(self, **taken)

    def accuracy(self) -> Any:
        """An `Estimate` or an `AuditedEstimate`, or None if there are too few answers."""
        right = self._as_reached(self.right(self.team_answers), self.right(self.predictions))
        return self._estimated(right, 1.0, 0.0, (0.0, 1.0))

    def cost(self, costs: Costs, classes: int) -> Any:
        weights = 1.0 if self.stakes is None else self.stakes
        fees = np.append(np.broadcast_to(costs.fees, self.answers.shape[1]), 0)[self.assigned]
        table = costs.table(classes)
        by_label = (*costs.of_right_and_wrong(classes), table.min(axis=1), table.max(axis=1))
        right, wrong, least, most = (cost[self.labels] * weights + fees for cost in by_label)
        paid = costs.of_answers(classes, self.labels, self.team_answers) * weights + fees
        paid = self._as_reached(
            paid, costs.of_answers(classes, self.labels, self.predictions) * weights
        )
        if (unknown := self.labels < 0).any():
            paid[unknown], least = np.nan, np.where(unknown, table.min() * weights + fees, least)
            most = np.where(unknown, table.max() * weights + fees, most)
        return self._estimated(paid, right, wrong, (least, most))

    def coverage(self) -> float:
        reached = 1 if self.reached is None else self.reached
        return float((1 - (self.assigned != KEPT) * reached).mean())

    def system_accuracy(self) -> float | None:
        return value_of(self.accuracy())

    def scores(self, costs: Costs, classes: int) -> Scores:
        return Scores(
            cases=len(self.labels),
            answered_cases=int((self.consulted_answers != NO_ANSWER).sum()),
            system_accuracy=self.system_accuracy(),
            system_cost=value_of(self.cost(costs, classes)),
            coverage=self.coverage(),
            classifier_accuracy=self.model_alone().system_accuracy(),  # type: ignore[typeddict-item]
            expert_accuracy=self.expert_alone().system_accuracy(),
            kept_accuracy=self.accuracy_on(self.assigned == KEPT),
            deferred_accuracy=self.accuracy_on(self.assigned != KEPT),
            oracle_accuracy=self.oracle_accuracy(),
        )

    def oracle_accuracy(self) -> float | None:
        """The accuracy with a perfect rejector. It needs every answer on the model's errors."""
        missed = self.predictions != self.labels
        answers = (self.answers if self.decided is None else self.decided)[missed]
        if (answers == NO_ANSWER).any() or (self.labels < 0).any():
            return None
        return 1 - int((answers != self.labels[missed, None]).all(axis=1).sum()) / len(missed)

    def goes_by_cost(self, costs: Costs) -> bool:
        """Whether the user set a measure other than accuracy."""
        return not costs.is_plain or self.stakes is not None

    def accuracy_on(self, cases: np.ndarray) -> float | None:
        return self.take(cases).system_accuracy() if cases.any() else None

    def _of_consulted(self, table: np.ndarray) -> np.ndarray:
        """Each case's entry in a table that has a column for each expert, or one for all."""
        rows = np.arange(len(self.labels))
        return np.broadcast_to(table, self.answers.shape)[rows, self.consulted]

    def _as_reached(self, deferred: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """Where nobody got to a deferred case, the model's answer stood."""
        return deferred if self.reached is None else kept + self.reached * (deferred - kept)

    def _estimated(
        self, values: np.ndarray, if_right: Any, if_wrong: Any, limits: tuple[Any, Any]
    ) -> Any:
        if self.review_probability is not None:
            is_kept, decider = self.assigned == KEPT, self.assigned
            # A combined decision is not the answer that another policy would have taken.
            decider = decider if self.decided is None else decider + id(self.decided)
            sources = np.where(is_kept, -1 - self.predictions.clip(min=0), decider)
            limits = tuple(np.broadcast_to(np.float64(limit), len(values)) for limit in limits)  # type: ignore[assignment]
            return AuditedEstimate(values, self.review_probability, is_kept * 1, sources, *limits)
        if selection := self.selection:
            kinds, expected = selection
            if expected is not None:
                expected = if_wrong + self._of_consulted(expected) * (if_right - if_wrong)
            selection = Selection(self._of_consulted(kinds), expected)
        found = estimated(values, self.assigned, limits, selection)
        if found is None or self.decided is None:
            return found
        # A combined decision is not the answer that another team would have taken.
        return replace(found, sources=found.sources + self.answers.shape[1] + 1)


def value_of(estimate: Estimate | None) -> float | None:
    return None if estimate is None else estimate.value


def known_mean(values: np.ndarray) -> float | None:
    """The mean of the values that are not NaN, or None if those are too few to stand for all."""
    known = values[~np.isnan(values)]
    if len(known) < max(1, min(len(values), FEWEST_ANSWERS)):
        return None
    return float(known.mean())

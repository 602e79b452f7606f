"""The one evaluator. It reads the test cases after every choice has been made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from deferkit.core.answers import answer_names
from deferkit.core.cases import KEPT, NO_ANSWER, Cases
from deferkit.core.records import Alternative, Baselines, BaselineScores, QueryRound, Scores
from deferkit.deferral.expert_head import Summary
from deferkit.deferral.query_loop import Round
from deferkit.deferral.rule import Rule, Verdicts
from deferkit.metrics import breakdowns
from deferkit.metrics.decisions import Decisions
from deferkit.metrics.intervals import answers_look_selected, gain_over, intervals
from deferkit.networks.inference import in_chunks
from deferkit.policy.policy import Policy
from deferkit.policy.scorers import LabelAwareScorer
from deferkit.sheets.writing import write_csv

# A larger team's decisions file has no columns for each member.
MOST_EXPERTS_LISTED = 50
_SELECTED = (
    "The test cases that have an expert's answer are plainly not a random sample, so the team's "
    "and the expert's figures may be biased. Have the expert answer randomly chosen cases."
)


@dataclass(frozen=True)
class Evaluation:
    policy: Policy
    cases: Cases
    verdicts: Verdicts[np.ndarray]
    decisions: Decisions
    baseline: "Evaluation | None" = None

    @classmethod
    def of(cls, policy: Policy, cases: Cases, answers: np.ndarray, baseline: bool = True) -> Self:
        verdicts = policy.verdicts(cases.inputs)
        assigned = policy.rule.route(verdicts.gain)
        reference = policy.task.experts.index(
            policy.choices.get("best_expert", policy.task.experts[0])
        )
        stakes = policy.task.stakes_of(cases.inputs)
        decided = policy.combiner and policy.decided(cases.inputs, answers)
        decisions = Decisions(
            cases.labels, verdicts.prediction, assigned, answers, reference, stakes, decided
        )
        other = cls.of(policy.baseline, cases, answers) if baseline and policy.baseline else None
        return cls(policy, cases, verdicts, decisions, other)

    def scores(self) -> Scores:
        return self.decisions.scores(self.policy.rule.costs, len(self.policy.task.classes))

    def details(self) -> dict[str, Any]:
        """The keys of a record that describe the test cases beyond their scores."""
        decisions, task = self.decisions, self.policy.task
        return {
            "warnings": [_SELECTED] if answers_look_selected(decisions) else [],
            "baselines": self.baseline and self.baseline._as_baselines(),
            "intervals": intervals(decisions, self.baseline.decisions if self.baseline else None),
            "coverage_curve": breakdowns.coverage_curve(decisions, self.verdicts.gain),
            "by_class": breakdowns.by_class(decisions, task.classes),
            "by_expert": breakdowns.by_expert(decisions, task.experts),
            "calibration": breakdowns.calibration(decisions, self.verdicts.expert_confidence),
        }

    def beside(self, other: "Evaluation") -> Alternative:
        """What another policy would give on the same cases."""
        scores, gain = other.scores(), gain_over(other.decisions, self.decisions)
        return Alternative(**_figures(scores), gain=gain)

    def write_decisions(self, path: Path) -> None:
        columns = dict(self._columns())
        write_csv(path, list(columns), zip(*(c.tolist() for c in columns.values()), strict=True))

    def _as_baselines(self) -> Baselines:
        all_kept = replace(self.decisions, assigned=np.full(len(self.cases), KEPT))
        alone = replace(self, decisions=all_kept)
        return Baselines(model_alone=_figures(alone.scores()), threshold=_figures(self.scores()))

    def _columns(self) -> Iterator[tuple[str, np.ndarray]]:
        decisions, verdicts, task = self.decisions, self.verdicts, self.policy.task
        consulted = np.arange(len(self.cases)), decisions.consulted
        answers = np.array(answer_names(task.classes), dtype=object)
        yield "id", self.cases.ids
        yield "label", named(task.classes, decisions.labels)
        yield "prediction", named(task.classes, decisions.predictions)
        yield "defer", (decisions.assigned != KEPT).astype(int)
        yield "expert_answer", answers[decisions.consulted_answers]
        yield "expert", named(task.experts, decisions.assigned)
        yield "model_confidence", rounded(verdicts.model_confidence)
        yield "expert_confidence", rounded(verdicts.expert_confidence[consulted])
        yield "gain", verdicts.gain.max(axis=1).astype(float)
        if decisions.decided is not None:
            yield "decision", answers[decisions.team_answers]
        is_listed = 1 < len(task.experts) <= MOST_EXPERTS_LISTED
        for position, name in enumerate(task.experts if is_listed else ()):
            yield f"answer:{name}", answers[decisions.answers[:, position]]
            yield f"confidence:{name}", rounded(verdicts.expert_confidence[:, position])
            yield f"gain:{name}", verdicts.gain[:, position].astype(float)


def _figures(scores: Scores) -> BaselineScores:
    return BaselineScores(
        system_accuracy=scores["system_accuracy"],
        system_cost=scores["system_cost"],
        coverage=scores["coverage"],
    )


def named(names: Sequence[str], positions: np.ndarray) -> np.ndarray:
    """The name at each position, and an empty text for `NO_ANSWER` or `KEPT`."""
    assert NO_ANSWER == KEPT == -1
    return np.array([*names, ""], dtype=object)[positions]


def rounded(confidences: np.ndarray) -> np.ndarray:
    return confidences.astype(float).round(6)


def learning_curve(
    policy: Policy, rule: Rule, rounds: list[Round], cases: Cases, answers: np.ndarray
) -> list[QueryRound]:
    """Each round of queries and, for a label-aware policy, its test figures had it stopped there.

    Any other method, or a combining one, would have to be trained again for each round.
    """
    scorer, summary = policy.scorer, None
    if rounds and isinstance(scorer, LabelAwareScorer) and policy.combiner is None:
        columns = in_chunks(
            lambda x: scorer.lens(scorer.classifier, policy.completed(x)), policy, cases.inputs
        )
        summary = Summary(*(torch.from_numpy(column).double() for column in columns))
    stakes = policy.task.stakes and torch.from_numpy(policy.task.stakes_of(cases.inputs))
    given = policy.task.answers_of(cases.inputs)
    given = None if given is None else torch.from_numpy(given)
    rule, curve = replace(rule, weighs_stakes=policy.rule.weighs_stakes, tie=policy.rule.tie), []
    for number, used, disagreement, head in rounds:
        accuracy = coverage = None
        if summary is not None:
            verdicts = rule.verdicts(head(summary), stakes, given=given)
            assigned = rule.route(verdicts.gain.numpy())
            decisions = Decisions(cases.labels, verdicts.prediction.numpy(), assigned, answers)
            accuracy, coverage = decisions.system_accuracy(), float((assigned == KEPT).mean())
        curve.append(
            QueryRound(
                round=number,
                answers_used=used,
                disagreement=disagreement,
                system_accuracy=accuracy,
                coverage=coverage,
            )
        )
    return curve

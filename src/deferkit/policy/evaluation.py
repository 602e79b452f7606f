"""The one evaluator. It reads the test cases after every choice has been made."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from deferkit.core.answers import answer_names
from deferkit.core.cases import KEPT, NO_ANSWER, Cases, Slices
from deferkit.core.records import Alternative, Baselines, BaselineScores, CoveragePoint, Scores
from deferkit.deferral.rule import RouterOutput
from deferkit.metrics import breakdowns
from deferkit.metrics.decisions import Decisions
from deferkit.metrics.estimates import Selection
from deferkit.metrics.intervals import (
    Measure,
    answers_look_selected,
    gain_over,
    intervals,
    load_table,
    measure_for,
)
from deferkit.policy.answer_selection import selection_of
from deferkit.policy.base import BasePolicy, named, rounded
from deferkit.sheets.writing import write_csv

# A larger team's decisions file has no columns for each member.
MOST_EXPERTS_LISTED = 50
_SELECTED = (
    "The cases that have an expert's answer are not a random sample. The figures allow for that as "
    "far as the data shows how they were chosen. To be sure, have a random sample reviewed."
)
_UNREVIEWED = (
    "{share:.0%} of the deferred cases are of a kind that nobody reviewed, so {effect}. Have a "
    "random sample of the deferred cases reviewed."
)


@dataclass(frozen=True)
class Evaluation:
    policy: BasePolicy
    cases: Cases
    verdicts: RouterOutput[np.ndarray]
    decisions: Decisions
    baseline: "Evaluation | None" = None

    @classmethod
    def of(
        cls, policy: BasePolicy, cases: Cases, answers: np.ndarray, baseline: bool = True
    ) -> Self:
        plain = cls._routed(policy, cases, answers, None)
        selection = selection_of(policy, cases, plain.verdicts, plain.decisions)
        other = policy.baseline if baseline else None
        return replace(
            plain,
            decisions=replace(plain.decisions, selection=selection),
            baseline=cls._routed(other, cases, answers, selection) if other else None,
        )

    @classmethod
    def _routed(
        cls, policy: BasePolicy, cases: Cases, answers: np.ndarray, selection: Selection | None
    ) -> Self:
        verdicts = policy.predict(cases)
        assigned = policy.rule.route(verdicts.gain)
        reference = policy.task.experts.index(
            policy.choices.get("best_expert", policy.task.experts[0])
        )
        stakes = policy.weights_of(cases)
        decided = policy.decided(cases, answers) if policy.combiner else None
        decisions = Decisions(
            cases.labels,
            verdicts.prediction,
            assigned,
            answers,
            reference,
            stakes,
            decided,
            cases.groups,
            selection,
        )
        return cls(policy, cases, verdicts, decisions)

    def scores(self) -> Scores:
        scores = self.decisions.scores(self.policy.rule.costs, len(self.policy.task.classes))
        return {
            **scores,
            "curve_area": breakdowns.curve_area(self.curve),
            "apgr": breakdowns.apgr(self.curve),
        }

    @cached_property
    def curve(self) -> list[CoveragePoint]:
        return breakdowns.coverage_curve(self.decisions, self.verdicts.gain)

    def details(self, slices: Slices | None = None) -> dict[str, Any]:
        """The keys of a record that describe the test cases beyond their scores."""
        decisions, task, other = self.decisions, self.policy.task, self.baseline
        pricing = self.policy.rule.costs, len(task.classes)
        ranked = (other.decisions, other.verdicts.gain) if other else None
        alone = (other or self).decisions.model_alone()
        return {
            "warnings": self._warnings(),
            "measure": "cost" if decisions.goes_by_cost(pricing[0]) else "accuracy",
            "loads": load_table((decisions, self.verdicts.gain), ranked, self._measure()),
            "slices": breakdowns.by_slice(decisions, alone, slices or {}, *pricing),
            "error_bound": self._error_bound(),
            "baselines": self.baseline and self.baseline._as_baselines(),
            "intervals": intervals(decisions, other.decisions if other else None, *pricing),
            "coverage_curve": self.curve,
            "threshold_curve": other.curve if other else [],
            "by_class": breakdowns.by_class(decisions, task.classes),
            "by_expert": breakdowns.by_expert(decisions, task.experts),
            "calibration": breakdowns.calibration(decisions, self.verdicts.expert_confidence),
        }

    def beside(self, policy: BasePolicy) -> Alternative:
        """What another policy would give on the same cases."""
        own = self.decisions
        other = self._routed(policy, self.cases, own.answers, own.selection)
        pair = [own, other.decisions][:: 1 if own.goes_by_cost(policy.rule.costs) else -1]
        gain = gain_over(pair[0], pair[1], self._measure())
        return Alternative(**other._headline(), gain=gain)

    def write_decisions(self, path: Path) -> None:
        columns = dict(self._columns())
        write_csv(path, list(columns), zip(*(c.tolist() for c in columns.values()), strict=True))

    def _measure(self) -> Measure:
        return measure_for(self.decisions, self.policy.rule.costs, len(self.policy.task.classes))

    def _warnings(self) -> list[str]:
        decisions, team = self.decisions, self.decisions.accuracy()
        deferred = decisions.assigned != KEPT
        if team is not None and team.slack.any():
            effect = "the intervals allow for any answers there"
            effect = "the team's figure has only bounds" if team.value is None else effect
            return [_UNREVIEWED.format(share=(team.slack[deferred] > 0).mean(), effect=effect)]
        if decisions.selection is None:
            return [_SELECTED] if answers_look_selected(decisions) else []
        # Asking about deferred cases alone, at random, needs no warning.
        kinds, answered = decisions.selection.kinds, decisions.answers != NO_ANSWER
        is_uneven = deferred.any() and np.ptp(kinds[deferred], axis=0).any()
        return ([_SELECTED]) if is_uneven or answered[~deferred].any() else []

    def _error_bound(self) -> Any:
        bound, kept = self.policy.metadata.error_bound, self.decisions.assigned == KEPT
        wrong = (self.decisions.predictions != self.decisions.labels)[kept]
        return bound and bound | {"kept_error": float(wrong.mean()) if kept.any() else None}

    def _as_baselines(self) -> Baselines:
        alone = replace(self, decisions=self.decisions.model_alone())
        return Baselines(model_alone=alone._headline(), threshold=self._headline())

    def _headline(self) -> BaselineScores:
        scores = self.decisions.scores(self.policy.rule.costs, len(self.policy.task.classes))
        return BaselineScores(
            system_accuracy=scores["system_accuracy"],
            system_cost=scores["system_cost"],
            coverage=scores["coverage"],
        )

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

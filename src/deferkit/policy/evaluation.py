"""The one evaluator. It reads the test cases after every choice has been made."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from deferkit.core.answers import answer_names
from deferkit.core.cases import KEPT, NO_ANSWER, Cases, Slices
from deferkit.core.records import (
    Alternative,
    Baselines,
    BaselineScores,
    CoveragePoint,
    Interval,
    Scores,
    Step,
)
from deferkit.deferral.rule import RouterOutput
from deferkit.metrics import breakdowns
from deferkit.metrics.decisions import Decisions
from deferkit.metrics.estimates import Selection
from deferkit.metrics.intervals import (
    Measure,
    answers_look_selected,
    gain_over,
    interval_of,
    intervals,
    largest_first,
    load_table,
    measure_for,
)
from deferkit.policy.answer_selection import selection_of
from deferkit.policy.base import BasePolicy, named, rounded
from deferkit.sheets.writing import write_csv

# A larger team's decisions file has no columns for each member.
MOST_EXPERTS_LISTED = 50
_SELECTED = (
    "The cases that have an expert's answer are not a random sample. The results allow for that as "
    "far as the table shows how they were chosen. Selection on anything outside the table cannot "
    "be corrected. To be sure, have a random sample reviewed."
)
_WEIGHTED = (
    "{missing:,} of these {cases:,} cases have no outcome. The reviewed cases stand for them, "
    "weighted by their probability of review."
)
_UNAUDITED = (
    "{missing:,} of these {cases:,} cases have no outcome, and having one depends on the route, so "
    "the results are only bounds. An audit would settle it: route with predict --audit 0.05, and "
    "give its output as --routes."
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
    corrected: "Evaluation | None" = None  # the baseline, after any correction of the model

    @classmethod
    def of(
        cls,
        policy: BasePolicy,
        cases: Cases,
        answers: np.ndarray,
        baseline: bool = True,
        **logged: Any,
    ) -> Self:
        """`logged` are fields of `Decisions` as they really were, in place of the policy's own."""
        plain = cls._routed(policy, cases, answers, None)
        decisions = replace(plain.decisions, **logged)
        selection = selection_of(policy, cases, plain.verdicts, decisions)
        own = replace(plain, decisions=replace(decisions, selection=selection))
        if not (baseline and policy.baseline):
            return own
        # Where something else set the deferral rate, the baselines get the same.
        is_set = logged or policy.rule.rate_threshold is not None
        count = round((1 - decisions.coverage()) * len(cases)) if is_set else None
        other, corrected = own.of_another(policy.baseline, count), policy.corrected_baseline()
        return replace(
            own, baseline=other, corrected=own.of_another(corrected, count) if corrected else None
        )

    def of_another(
        self, policy: BasePolicy, count: int | None = None, cases: Cases | None = None
    ) -> Self:
        """Another policy, on the same cases and answers. It defers `count` of them, if given."""
        own = self.decisions
        return self._routed(
            policy, self.cases if cases is None else cases, own.answers, own.selection, count
        )

    @classmethod
    def _routed(
        cls,
        policy: BasePolicy,
        cases: Cases,
        answers: np.ndarray,
        selection: Selection | None,
        count: int | None = None,
    ) -> Self:
        output = policy.predict(cases)
        assigned = (
            policy.rule.route(output.gain)
            if count is None
            else next(largest_first(output.gain, [count]))
        )
        reference = policy.task.experts.index(
            policy.choices.get("best_expert", policy.task.experts[0])
        )
        weights = policy.weights_of(cases)
        decided = policy.decided(cases, answers) if policy.combiner else None
        decisions = Decisions(
            cases.labels,
            output.prediction,
            assigned,
            answers,
            reference,
            weights,
            decided,
            cases.groups,
            selection,
            cases.review_probability,
        )
        return cls(policy, cases, output, decisions)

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
        fair = self.corrected or other
        ranked = (fair.decisions, fair.verdicts.gain) if fair else None
        alone = (fair or self).decisions.model_alone()
        return {
            "warnings": [*self._warnings(), *self._sliced_inputs(slices or {})],
            "missing_outcomes": int((decisions.labels < 0).sum()),
            "slice_gaps": breakdowns.slice_gaps(decisions, slices or {}, task.classes),
            "measure": "cost" if decisions.goes_by_cost(pricing[0]) else "accuracy",
            "loads": load_table((decisions, self.verdicts.gain), ranked, self._measure()),
            "slices": breakdowns.by_slice(decisions, alone, slices or {}, *pricing),
            "error_bound": self._error_bound(),
            "baselines": other and fair and other._as_baselines(fair),
            "steps": self._steps(),
            "has_confidence": self._has_confidence(),
            "intervals": intervals(
                decisions,
                other.decisions if other else None,
                *pricing,
                fair.decisions if fair else None,
            ),
            "coverage_curve": self.curve,
            "threshold_curve": fair.curve if fair else [],
            "by_class": breakdowns.by_class(decisions, task.classes),
            "by_expert": breakdowns.by_expert(decisions, task.experts),
            "calibration": breakdowns.calibration(decisions, self.verdicts.expert_confidence),
        }

    def beside(self, policy: BasePolicy) -> Alternative:
        """What another policy would give on the same cases."""
        other = self.of_another(policy)
        result = interval_of(other.decisions, self._measure())
        gain = self._gain(other.decisions, self.decisions)
        return Alternative(**other._headline(), result=result, gain=gain)

    def against(self, policy: BasePolicy, cases: Cases) -> Alternative:
        """This policy's gain over another, which has read the same rows as `cases`."""
        other = self.of_another(policy, cases=cases)
        result = interval_of(other.decisions, self._measure())
        return Alternative(
            **other._headline(), result=result, gain=self._gain(self.decisions, other.decisions)
        )

    def write_decisions(self, path: Path, count: int | None = None) -> None:
        """Of the first `count` cases."""
        columns = {name: column[:count] for name, column in self._columns()}
        write_csv(path, list(columns), zip(*(c.tolist() for c in columns.values()), strict=True))

    def _gain(self, new: Decisions, old: Decisions) -> Interval | None:
        """Positive where `new` is better, in either measure."""
        pair = (old, new) if new.goes_by_cost(self.policy.rule.costs) else (new, old)
        return gain_over(*pair, self._measure())

    def _has_confidence(self) -> bool:
        """A bare answer has one confidence, and another where the model gave none."""
        confidence = (self.baseline or self).verdicts.model_confidence
        return not self.policy.task.answer_only or len(np.unique(confidence.round(4))) > 2

    def _steps(self) -> list[Step]:
        """From the model as it is to the policy, so that each gain is credited to its cause."""
        if self.baseline is None:
            return []
        fair, policy = self.corrected or self.baseline, self.policy
        stages: dict[Any, Decisions] = {"model": self.baseline.decisions.model_alone()}
        if self.corrected:
            stages["correction"] = fair.decisions.model_alone()
        if self._has_confidence():
            stages["threshold"] = fair.decisions
        stages["router"] = self.decisions
        if policy.combiner is not None:
            routing = policy.with_rule(replace(policy.rule, threshold=0.0))
            routing.combiner = None
            stages |= {"router": self.of_another(routing).decisions, "combining": self.decisions}
        return [
            Step(
                name=name,
                deferral_rate=1 - stage.coverage(),
                result=interval_of(stage, self._measure()),
                gain=None if before is None else self._gain(stage, before),
            )
            for (name, stage), before in zip(stages.items(), [None, *stages.values()], strict=False)
        ]

    def _measure(self) -> Measure:
        return measure_for(self.decisions, self.policy.rule.costs, len(self.policy.task.classes))

    def _warnings(self) -> list[str]:
        decisions, team = self.decisions, self.decisions.accuracy()
        deferred = decisions.assigned != KEPT
        if (probability := decisions.review_probability) is not None:
            unknown = decisions.labels < 0
            text = _UNAUDITED if not probability[unknown].all() else _WEIGHTED
            return [text.format(missing=unknown.sum(), cases=len(unknown))] if unknown.any() else []
        if team is not None and team.slack.any():
            effect = "the intervals allow for any answers there"
            effect = "the team's metric has only bounds" if team.value is None else effect
            return [
                _UNREVIEWED.format(share=(team.slack[deferred] > 0).mean(), effect=effect),
                _SELECTED,
            ]
        if decisions.selection is None:
            return [_SELECTED] if answers_look_selected(decisions) else []
        # Asking about deferred cases alone, at random, needs no warning.
        kinds, answered = decisions.selection.kinds, decisions.answers != NO_ANSWER
        is_uneven = deferred.any() and np.ptp(kinds[deferred], axis=0).any()
        return [_SELECTED] if is_uneven or answered[~deferred].any() else []

    def _sliced_inputs(self, slices: Slices) -> list[str]:
        inputs = self.policy.table.columns if self.policy.table else ()
        return [
            f"The sliced column {name!r} is also an input, so it can decide a route."
            for name in slices
            if name in inputs
        ]

    def _error_bound(self) -> Any:
        bound, kept = self.policy.metadata.error_bound, self.decisions.assigned == KEPT
        if not bound or not kept.any():
            return bound and {**bound, "kept_error": None}
        on_kept = self.decisions.take(kept)
        accuracy, interval = on_kept.system_accuracy(), interval_of(on_kept)
        is_broken = interval is not None and 1 - interval["high"] > bound["max_error"]
        return {
            **bound,
            "kept_error": None if accuracy is None else 1 - accuracy,
            "is_broken": is_broken,
        }

    def _as_baselines(self, corrected: "Evaluation") -> Baselines:
        alone = (
            replace(e, decisions=e.decisions.model_alone())._headline() for e in (self, corrected)
        )
        return Baselines(
            model_alone=next(alone),
            threshold=self._headline(),
            corrected_model=next(alone),
            corrected_threshold=corrected._headline(),
        )

    def _headline(self) -> BaselineScores:
        scores = self.decisions.scores(self.policy.rule.costs, len(self.policy.task.classes))
        return BaselineScores(
            system_accuracy=scores["system_accuracy"],
            system_cost=scores["system_cost"],
            coverage=scores["coverage"],
        )

    def _columns(self) -> Iterator[tuple[str, np.ndarray]]:
        decisions, output, task = self.decisions, self.verdicts, self.policy.task
        consulted = np.arange(len(self.cases)), decisions.consulted
        answers = np.array(answer_names(task.classes), dtype=object)
        yield "id", self.cases.ids
        yield "label", named(task.classes, decisions.labels)
        yield "prediction", named(task.classes, decisions.predictions)
        yield "defer", (decisions.assigned != KEPT).astype(int)
        yield "expert_answer", answers[decisions.consulted_answers]
        yield "expert", named(task.experts, decisions.assigned)
        yield "model_confidence", rounded(output.model_confidence)
        yield "expert_confidence", rounded(output.expert_confidence[consulted])
        yield "gain", output.gain.max(axis=1).astype(float)
        if decisions.decided is not None:
            yield "decision", answers[decisions.team_answers]
        is_listed = 1 < len(task.experts) <= MOST_EXPERTS_LISTED
        for position, name in enumerate(task.experts if is_listed else ()):
            yield f"answer:{name}", answers[decisions.answers[:, position]]
            yield f"confidence:{name}", rounded(output.expert_confidence[:, position])
            yield f"gain:{name}", output.gain[:, position].astype(float)

"""The one evaluator. It reads the test cases after every choice has been made."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from deferkit.core.answers import ABSTAINED, answer_names
from deferkit.core.cases import KEPT, NO_ANSWER, Cases, Slices
from deferkit.core.measure import Interval
from deferkit.core.records import (
    Alternative,
    Baselines,
    BaselineScores,
    CoveragePoint,
    Scores,
    Step,
)
from deferkit.core.verdict import judge
from deferkit.deferral.rule import RouterOutput
from deferkit.metrics import breakdowns
from deferkit.metrics.decisions import Decisions, value_of
from deferkit.metrics.estimates import Selection
from deferkit.metrics.intervals import (
    Metric,
    gain_over,
    interval_of,
    intervals,
    largest_first,
    lead_over_random,
    load_table,
    measure_for,
)
from deferkit.policy.answer_selection import covered, selection_of
from deferkit.policy.policy import Policy
from deferkit.policy.routing import named, rounded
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
    policy: Policy
    cases: Cases
    output: RouterOutput[np.ndarray]
    decisions: Decisions
    baseline: "Evaluation | None" = None
    corrected: "Evaluation | None" = None  # the baseline, after any correction of the model
    rival: "Evaluation | None" = None  # another router, which this one may replace
    slices: Slices = field(default_factory=dict)
    agreement: dict[str, Any] | None = None  # if the labels are the expert's answers
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        policy: Policy,
        cases: Cases,
        answers: np.ndarray,
        slices: Slices | None = None,
        baseline: bool = True,
        **logged: Any,
    ) -> Self:
        """`logged` are fields of `Decisions` as they really were, in place of the policy's own."""
        cases, answers, slices, left_out = covered(policy, cases, answers, slices or {})
        plain = cls._routed(policy, cases, answers, None)
        decisions = replace(plain.decisions, **logged)
        selection = selection_of(policy, cases, plain.output, decisions)
        decisions = replace(decisions, selection=selection)
        own = replace(plain, decisions=decisions, slices=slices, warnings=tuple(left_out))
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
        self, policy: Policy, count: int | None = None, cases: Cases | None = None
    ) -> Self:
        """Another policy, on the same cases and answers. It defers `count` of them, if given."""
        own = self.decisions
        return self._routed(
            policy, self.cases if cases is None else cases, own.answers, own.selection, count
        )

    @classmethod
    def _routed(
        cls,
        policy: Policy,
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
        experts = policy.task.experts
        decisions = Decisions(
            cases.labels,
            output.prediction,
            assigned,
            answers,
            experts.index(policy.choices.get("best_expert", experts[0])),
            policy.weights_of(cases),
            policy.decided(cases, answers) if policy.combiner else None,
            cases.groups,
            selection,
            cases.review_probability,
        )
        return cls(policy, cases, output, decisions)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """Where the labels are the expert's answers, an abstention is one more class."""
        own = self.policy.task.classes
        return (*own, answer_names(own)[ABSTAINED]) if len(own) in self.cases.labels else own

    def scores(self) -> Scores:
        scores = self.decisions.scores(self.policy.rule.costs, len(self.classes))
        if found := self.agreement:
            # The coverage is that of all the cases, and not only of those with an answer.
            kept = scores["coverage"] = found.get("new", found)["kept"]
            team = scores["system_accuracy"] = found["observed"] and found["observed"]["estimate"]
            is_known = kept and team is not None
            scores["kept_accuracy"] = max(0.0, 1 - (1 - team) / kept) if is_known else None
        return {
            **scores,
            "curve_area": breakdowns.curve_area(self.curve),
            "apgr": breakdowns.apgr(self.curve),
        }

    @cached_property
    def curve(self) -> list[CoveragePoint]:
        return breakdowns.coverage_curve(self.decisions, self.output.gain)

    def warning_of(self, *warnings: str) -> Self:
        """The same, with these before its own warnings."""
        return replace(self, warnings=(*warnings, *self.warnings))

    def results(self, *, asks_a_person: bool = False) -> dict[str, Any]:
        """A record's keys about its test cases."""
        decisions, task, other = self.decisions, self.policy.task, self.baseline
        pricing = self.policy.rule.costs, len(self.classes)
        fair = self.corrected or other
        ranked = (fair.decisions, fair.output.gain) if fair else None
        alone = (fair or self).decisions.model_alone()
        results: dict[str, Any] = {
            "test": self.scores(),
            "warnings": [*self.warnings, *self._doubts(), *self._sliced_inputs()],
            "missing_outcomes": int((decisions.labels < 0).sum()),
            "slice_gaps": breakdowns.slice_gaps(decisions, self.slices, self.classes),
            "measure": "cost" if decisions.goes_by_cost(pricing[0]) else "accuracy",
            "loads": load_table((decisions, self.output.gain), ranked, self._measure()),
            "slices": breakdowns.by_slice(decisions, alone, self.slices, *pricing),
            "error_bound": self._error_bound(),
            "baselines": self._baselines(),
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
            "by_class": breakdowns.by_class(decisions, self.classes),
            "by_expert": breakdowns.by_expert(decisions, task.experts),
            "calibration": breakdowns.calibration(decisions, self.output.expert_confidence),
        }
        if self.agreement:
            # The certificate alone sets the deferral rate.
            results |= {"agreement": self.agreement, "loads": []}
            results["intervals"]["system_accuracy"] = self.agreement["observed"]
        if self.policy.metadata.outcomes:
            lead = lead_over_random(decisions, self.output.gain)
            results["outcomes"] = {"lead_over_random": lead}
        if self.rival:
            gain = self._gain(decisions, self.rival.decisions)
            results["against"] = self.rival._alternative(gain)
        return results | {"verdict": judge(results, asks_a_person=asks_a_person)}

    def beside(self, policy: Policy) -> Alternative:
        """What another policy would give on the same cases, with its gain over this one."""
        other = self.of_another(policy)
        return other._alternative(self._gain(other.decisions, self.decisions))

    def write_decisions(self, path: Path, count: int | None = None) -> None:
        """Of the first `count` cases."""
        columns = {name: column[:count] for name, column in self._columns()}
        write_csv(path, list(columns), zip(*(c.tolist() for c in columns.values()), strict=True))

    def _alternative(self, gain: Interval | None) -> Alternative:
        result = interval_of(self.decisions, self._measure())
        return Alternative(**self._headline(self.decisions), result=result, gain=gain)

    def _gain(self, new: Decisions, old: Decisions) -> Interval | None:
        """Positive where `new` is better, in either measure."""
        pair = (old, new) if new.goes_by_cost(self.policy.rule.costs) else (new, old)
        return gain_over(*pair, self._measure())

    def _has_confidence(self) -> bool:
        """A bare answer has one confidence, and another where the model gave none."""
        confidence = (self.baseline or self).output.model_confidence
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

    def _measure(self) -> Metric:
        return measure_for(self.decisions, self.policy.rule.costs, len(self.classes))

    def _doubts(self) -> list[str]:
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
            return []
        # Asking about deferred cases alone, at random, needs no warning.
        kinds, answered = decisions.selection.kinds, decisions.answers != NO_ANSWER
        is_uneven = deferred.any() and np.ptp(kinds[deferred], axis=0).any()
        return [_SELECTED] if is_uneven or answered[~deferred].any() else []

    def _sliced_inputs(self) -> list[str]:
        inputs = self.policy.table.columns if self.policy.table else ()
        return [
            f"The sliced column {name!r} is also an input, so it can decide a route."
            for name in self.slices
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

    def _baselines(self) -> Baselines | None:
        if self.baseline is None:
            return None
        plain, corrected = self.baseline.decisions, (self.corrected or self.baseline).decisions
        return Baselines(
            model_alone=self._headline(plain.model_alone()),
            threshold=self._headline(plain),
            corrected_model=self._headline(corrected.model_alone()),
            corrected_threshold=self._headline(corrected),
        )

    def _headline(self, decisions: Decisions) -> BaselineScores:
        cost = decisions.cost(self.policy.rule.costs, len(self.classes))
        return BaselineScores(
            system_accuracy=decisions.system_accuracy(),
            system_cost=value_of(cost),
            coverage=decisions.coverage(),
        )

    def _columns(self) -> Iterator[tuple[str, np.ndarray]]:
        decisions, output, task = self.decisions, self.output, self.policy.task
        consulted = np.arange(len(self.cases)), decisions.consulted
        answers = np.array(answer_names(self.classes), dtype=object)
        yield "id", self.cases.ids
        yield "label", named(self.classes, decisions.labels)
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

"""A smaller pair of networks: one learns the teacher's predictions, and one its deferrals."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from deferkit.core.answers import Answers
from deferkit.core.cases import Dataset
from deferkit.core.settings import Settings
from deferkit.deferral.ledger import Feedback
from deferkit.methods import AnswerSource, Method, Recipe, TrainingSetup, build_policy
from deferkit.modules import ExpertModule
from deferkit.networks import Architecture
from deferkit.policy.policy import Policy
from deferkit.policy.scorers import GateScorer
from deferkit.training.stage import Stage


def network_student(
    teacher: Policy, dataset: Dataset, architecture: Architecture, settings: Settings
) -> Policy:
    """The student's cases carry the teacher's predictions, and no true label or answer."""
    splits, experts = (dataset.train, dataset.validation), teacher.task.experts
    train, validation = (replace(c, labels=teacher.predict(c.inputs).prediction) for c in splits)
    relabelled = replace(dataset, train=train, validation=validation)
    answers = AnswerSource(Answers.of((len(train) + len(validation), len(experts))), experts)
    settings = replace(settings, augment=False, baselines=False, combine=False)
    recipe = Recipe(settings, _Imitation(teacher=teacher), architecture, architecture)
    return build_policy(relabelled, answers, recipe).policy


@dataclass(frozen=True, kw_only=True)
class _Imitation(Method):
    teacher: Policy

    trains_rejector: ClassVar[bool] = False

    def fit(self, setup: TrainingSetup) -> Policy:
        data, teacher = setup.data, self.teacher
        scorer = GateScorer(data.task, setup.model, setup.rejector)
        scorer.classifier = setup.trained_classifier()
        gains = (teacher.predict(cases.inputs).gain for cases in (data.train, data.validation))
        assigned = np.concatenate([teacher.rule.route(gain) for gain in gains])
        routes = Feedback.imputed(assigned[:, None] == np.arange(len(data.task.experts)))
        gate = ExpertModule(scorer.rejector, setup.optimisation)
        setup.fitter.fit(Stage("gate", gate, data.view(feedback=routes), setup.epochs))
        # The deferrals that it learned already allow for fees and thresholds.
        rule = replace(teacher.rule, costs_in_loss=True, threshold=0.0, lone_threshold=0.0)
        return Policy(scorer, replace(rule, weighs_stakes=False))

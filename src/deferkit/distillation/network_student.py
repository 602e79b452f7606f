"""A smaller pair of networks: one learns the teacher's predictions, and one its deferrals."""

from dataclasses import dataclass, replace

import numpy as np

from deferkit.deferral.ledger import Feedback
from deferkit.distillation.lessons import Lessons, Student
from deferkit.methods import TrainingSetup
from deferkit.modules import ExpertModule
from deferkit.networks import Architecture
from deferkit.policy.policy import Policy
from deferkit.policy.scorers import GateScorer
from deferkit.training.stage import Stage


@dataclass(frozen=True, kw_only=True)
class NetworkStudent(Student):
    architecture: Architecture

    def imitate(self, teacher: Policy, setup: TrainingSetup) -> Policy:
        data, task = setup.data, setup.data.task
        scorer = GateScorer(task, self.architecture, self.architecture)
        scorer.classifier = replace(setup, model=self.architecture).trained_classifier()
        assigned = np.concatenate(
            [Lessons.of(teacher, c).assigned for c in (data.train, data.validation)]
        )
        routes = data.view(
            feedback=Feedback.imputed(assigned[:, None] == np.arange(len(task.experts)))
        )
        gate = ExpertModule(scorer.rejector, setup.optimisation)
        setup.fitter.fit(Stage("gate", gate, routes, setup.epochs))
        # The deferrals that it learned already allow for fees and thresholds.
        rule = replace(teacher.rule, costs_in_loss=True, threshold=0.0, lone_threshold=0.0)
        return Policy(scorer, replace(rule, weighs_stakes=False))

"""What a policy would have scored after each round of questions."""

from dataclasses import replace

import numpy as np
import torch

from deferkit.core.cases import KEPT, Cases
from deferkit.core.records import QueryRound
from deferkit.deferral.expert_head import Summary
from deferkit.deferral.query_loop import Round
from deferkit.deferral.rule import Rule
from deferkit.metrics.decisions import Decisions
from deferkit.networks.inference import in_chunks
from deferkit.policy.base import BasePolicy
from deferkit.policy.policy import Policy
from deferkit.policy.scorers import LabelAwareScorer


def learning_curve(
    fitted: BasePolicy, rule: Rule, rounds: list[Round], cases: Cases, answers: np.ndarray
) -> list[QueryRound]:
    """Each round of queries and, for a label-aware policy, its test metrics had it stopped there.

    Any other method, or a combining or bounded one, would have to be trained again for each round.
    """
    policy = Policy.of(fitted)
    scorer, summary, inputs = policy.scorer, None, policy.flat_inputs(cases)
    is_plain = policy.combiner is None and policy.rule.least_confidence is None
    if rounds and isinstance(scorer, LabelAwareScorer) and is_plain:
        columns = in_chunks(
            lambda x: scorer.lens(scorer.classifier, policy.completed(x)), policy, inputs
        )
        summary = Summary(*(torch.from_numpy(column).double() for column in columns))
    arrays = policy.weights_of(cases), policy.task.answers_of(inputs)
    weights, given = (None if array is None else torch.tensor(array) for array in arrays)
    rule, curve = replace(rule, weighs_stakes=policy.rule.weighs_stakes, tie=policy.rule.tie), []
    for number, used, disagreement, head in rounds:
        accuracy = coverage = None
        if summary is not None:
            output = rule.verdicts(head(summary), weights, given=given)
            assigned = rule.route(output.gain.numpy())
            decisions = Decisions(cases.labels, output.prediction.numpy(), assigned, answers)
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

"""A classifier that lives elsewhere, and the flat form in which exports and networks take one.

In that form the last K columns of the inputs are the log-probabilities of the classes.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from deferkit.classifiers.base import Fitted, Outputs, TabularModel
from deferkit.core.cases import Cases
from deferkit.core.errors import require
from deferkit.core.task import Task


@dataclass(frozen=True, kw_only=True)
class PrecomputedClassifier(TabularModel):
    """`model=given`: an existing model, whose log-probabilities are the last columns of a table.

    Args:
        class_count: The number of those columns. Fitting sets it from the data.

    Example:
        >>> outputs = PrecomputedClassifier(class_count=2).outputs(np.float32([[7, -2, -0.125]]))
        >>> outputs.logits.tolist(), outputs.inputs.tolist()
        ([[-2.0, -0.125]], [[7.0]])
    """

    class_count: int = 0

    def check(self, task: Task) -> None:
        require(
            task.given_logits,
            "model=given needs the existing classifier's output. Name its columns with "
            "data.probabilities=[…].",
        )

    def cross_predict(self, cases: Cases, task: Task, seed: int) -> tuple[Fitted, Outputs]:
        classifier = replace(self, class_count=len(task.classes))
        return Fitted(classifier), classifier.outputs(cases.inputs)

    def outputs(self, inputs: np.ndarray) -> Outputs:
        features, logits = np.split(np.asarray(inputs, np.float32), [-self.class_count], axis=1)
        return Outputs(logits, logits, features)


def flat_task(task: Task) -> Task:
    if task.given_logits:
        return task
    width = math.prod(task.input_shape) + len(task.classes)
    return replace(task, input_shape=(width,), given_logits=True, mean=(), std=())


def flat_cases(cases: Cases) -> Cases:
    if cases.logits is None:
        return cases
    return replace(cases, inputs=np.column_stack([cases.inputs, cases.logits]), logits=None)

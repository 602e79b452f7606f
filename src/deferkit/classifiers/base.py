"""The classifier protocol."""

from typing import NamedTuple, Protocol

import numpy as np


class Outputs(NamedTuple):
    """What a classifier makes of some cases, as float32 arrays.

    Args:
        logits: (N, K), the log-probabilities of the classes, up to a constant for each case.
        features: (N, D), its own view of each case, such as a network's last hidden layer.
        inputs: (N, P), each case as the classifier was given it, flat.

    Example:
        >>> cases = np.zeros((5, 3), dtype=np.float32)
        >>> Outputs(logits=cases[:, :2], features=cases, inputs=cases).logits.shape
        (5, 2)
    """

    logits: np.ndarray
    features: np.ndarray
    inputs: np.ndarray


class Classifier(Protocol):
    """Anything with `outputs`. The expert model and the query loop need no more.

    Example:
        >>> class Signs:
        ...     def outputs(self, inputs):
        ...         return Outputs(np.column_stack([-inputs[:, 0], inputs[:, 0]]), inputs, inputs)
        >>> Signs().outputs(np.float32([[2, 0]])).logits.argmax(axis=1).tolist()
        [1]
    """

    def outputs(self, inputs: np.ndarray) -> Outputs:
        """For a chunk of cases that fits in memory."""

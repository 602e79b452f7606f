"""Correcting a classifier's confidence by class and by kind of case. It costs no answers."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deferkit.classifiers.cross_fitting import folds_of
from deferkit.deferral.fitted_buffers import FittedBuffers

_FEWEST_CASES = 100
_MOST_WEIGHTS = 5000
_FOLDS = 3
_BIAS_DEVIATION = 1.0
# A richer form must lower the held-out log loss by this many standard errors.
_CLEARLY_BETTER = 1.5


class Correction(FittedBuffers):
    """Adds to each class's logit a linear function of the case, and another to the top class's."""

    by_class: Tensor  # (1 + C, K), or empty
    of_top: Tensor  # (1 + C + K,), or empty

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("by_class", torch.zeros(0))
        self.register_buffer("of_top", torch.zeros(0))


class _Form(NamedTuple):
    """The prior deviation of each kind of weight. 0 leaves that kind out."""

    name: str
    bias: float = 0.0
    of_top: float = 0.0
    by_class: float = 0.0


# Each path is followed for as long as the held-out loss falls.
_PATHS = (
    [_Form("class biases", _BIAS_DEVIATION)],
    [_Form("whether it is right", of_top=deviation) for deviation in (0.3, 1.0, 3.0)],
    [_Form("kind of case", _BIAS_DEVIATION, by_class=deviation) for deviation in (0.3, 1.0, 3.0)],
)


def fit_correction(
    logits: np.ndarray,
    components: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray | None = None,
) -> tuple[Correction, float, str]:
    """From cases that the classifier was not fitted to, whose logits are tempered already.

    Also gives the factor by which the temperature changes, and the name of the form.
    """
    correction, best = Correction(), _Form("temperature")
    folds = folds_of(labels, groups, 0, _FOLDS)
    if len(labels) < _FEWEST_CASES or len(folds) < _FOLDS:
        return correction, 1.0, best.name
    problem = _Problem(logits, components, labels)

    def held_out(form: _Form) -> np.ndarray:
        losses = np.empty(len(labels))
        for fold in folds:
            losses[fold] = problem.losses(problem.fit(form, ~fold), fold)
        return losses

    least = plain = held_out(best)
    is_small = (1 + components.shape[1]) * logits.shape[1] <= _MOST_WEIGHTS
    for path in _PATHS[: 2 + is_small]:
        previous = math.inf
        for step in path:
            form = step._replace(of_top=step.of_top or (best.of_top or 0.3) * bool(step.by_class))
            if (losses := held_out(form)).mean() >= previous:
                break
            previous, gain = losses.mean(), plain - losses
            is_clear = gain.mean() > _CLEARLY_BETTER * gain.std() / math.sqrt(len(gain))
            if is_clear and losses.mean() < least.mean():
                best, least = form, losses
    if least is plain:
        return correction, 1.0, best.name
    sharpening, by_class, of_top = problem.parts(problem.fit(best, slice(None)))
    correction.by_class, correction.of_top = (torch.tensor(w).float() for w in (by_class, of_top))
    return correction, math.exp(-sharpening), best.name


class _Problem:
    """Penalised log loss in the weights of a `Correction` and the log of a sharpening."""

    def __init__(self, logits: np.ndarray, components: np.ndarray, labels: np.ndarray) -> None:
        self.logits = (logits - logits.mean(axis=1, keepdims=True)).astype(float)
        self.labels, self.top = labels, np.eye(logits.shape[1])[logits.argmax(axis=1)]
        self.case = np.column_stack([np.ones(len(labels)), components])

    def parts(self, weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        width, classes = self.case.shape[1], self.top.shape[1]
        by_class, of_top = np.split(weights[1:], [width * classes])
        return weights[0], by_class.reshape(width, classes), of_top

    def losses(self, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        found = self._log_chances(weights, self.logits[rows], self.case[rows], self.top[rows])
        return -found[np.arange(len(found)), self.labels[rows]]

    def fit(self, form: _Form, rows: np.ndarray | slice) -> np.ndarray:
        from scipy.optimize import minimize

        logits, case, top = self.logits[rows], self.case[rows], self.top[rows]
        truth = np.eye(top.shape[1])[self.labels[rows]]
        width, classes = case.shape[1], top.shape[1]
        kinds = [0.3, form.bias, form.by_class, _BIAS_DEVIATION * bool(form.of_top), form.of_top]
        deviations = np.repeat(kinds, [1, classes, (width - 1) * classes, 1, width - 1 + classes])
        # The search runs in units in which the curvature is about 1.
        chances = np.exp(self._log_chances(0 * deviations, logits, case, top))
        doubt = chances * (1 - chances)
        spread = logits - (chances * logits).sum(axis=1, keepdims=True)
        curvature = self._sums(doubt, spread**2, case**2, top)
        units = deviations / np.sqrt(1 + curvature * deviations**2)
        precision = (units / np.maximum(deviations, 1e-9)) ** 2

        def objective(steps: np.ndarray) -> tuple[float, np.ndarray]:
            weights = steps * units
            found = self._log_chances(weights, logits, case, top)
            slope = self._sums(np.exp(found) - truth, logits * math.exp(weights[0]), case, top)
            penalty = precision * steps
            return penalty @ steps / 2 - (found * truth).sum(), slope * units + penalty

        options = {"maxiter": 60, "gtol": 0.03, "ftol": 1e-6}
        return (
            units * minimize(objective, 0 * units, jac=True, method="L-BFGS-B", options=options).x
        )

    def _log_chances(
        self, weights: np.ndarray, logits: np.ndarray, case: np.ndarray, top: np.ndarray
    ) -> np.ndarray:
        sharpening, by_class, of_top = self.parts(weights)
        lift = case @ of_top[: len(by_class)] + top @ of_top[len(by_class) :]
        corrected = logits * math.exp(sharpening) + case @ by_class + top * lift[:, None]
        return torch.from_numpy(corrected).log_softmax(dim=1).numpy()

    @staticmethod
    def _sums(
        each: np.ndarray, logits: np.ndarray, case: np.ndarray, top: np.ndarray
    ) -> np.ndarray:
        """For each weight, the sum over cases and classes of `each` times its feature."""
        on_top = (each * top).sum(axis=1)
        parts = [(each * logits).sum()], (case.T @ each).ravel(), on_top @ case, on_top @ top
        return np.concatenate(parts)

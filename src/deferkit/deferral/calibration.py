"""Calibrating a classifier by a temperature, by class and by kind of case. It costs no answers.

A correction adds to each class's logit a linear function of the case (`by_class`, 1 + C by K), and
another to the top class's (`of_top`, 1 + C + K).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from deferkit.classifiers.base import folds_of
from deferkit.formulas.arrays import Weights
from deferkit.formulas.expert import least_lift

_FEWEST_CASES = 100
_MOST_WEIGHTS = 5000
_FOLDS = 3
_BIAS_DEVIATION = 1.0
# A richer form must lower the held-out log loss by this many standard errors.
_CLEARLY_BETTER = 1.5
# Changing the model's classes takes the evidence of a 95% interval, as any claim of a gain does.
_CLEARLY_RIGHT = 1.96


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


def temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The temperature with the least log loss on cases that the classifier was not fitted to."""
    from scipy.optimize import minimize_scalar

    def loss(log_temperature: float) -> float:
        scaled = log_softmax(logits.astype(float) / math.exp(log_temperature), axis=1)
        # A split with no error would drive the temperature to 0, so it is drawn gently to 1.
        return -scaled[np.arange(len(labels)), labels].sum() + log_temperature**2

    return math.exp(minimize_scalar(loss, bounds=(-4, 4), method="bounded").x)


def no_correction() -> Weights:
    return Weights(by_class=np.zeros(0), of_top=np.zeros(0))


def fit_correction(
    logits: np.ndarray,
    components: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray | None = None,
    keeps_class: bool = False,
    used: np.ndarray | None = None,
) -> tuple[Weights, float, str]:
    """From cases that the classifier was not fitted to, whose logits are tempered already.

    Also gives the factor by which the temperature changes, and the name of the form. With
    `keeps_class`, it only rescales the confidence, and never changes the predicted class. `used`
    marks the components that it may go by.
    """
    used = np.ones(components.shape[1], bool) if used is None else used
    components = components[:, used]
    correction, best = no_correction(), _Form("temperature")
    folds = folds_of(labels, groups, 0, _FOLDS)
    if len(labels) < _FEWEST_CASES or len(folds) < _FOLDS:
        return correction, 1.0, best.name
    centred = (logits - logits.mean(axis=1, keepdims=True)).astype(float)
    top = np.eye(logits.shape[1])[logits.argmax(axis=1)]
    problem = _Problem(centred, np.column_stack([np.ones(len(labels)), components]), top, labels)

    def held_out(form: _Form) -> np.ndarray:
        losses = np.empty(len(labels))
        for fold in folds:
            losses[fold] = problem.take(fold).losses(problem.take(~fold).fit(form), keeps_class)
        return losses

    least = plain = held_out(best)
    is_small = (1 + components.shape[1]) * logits.shape[1] <= _MOST_WEIGHTS
    for path in _PATHS[1:2] if keeps_class else _PATHS[: 2 + is_small]:
        previous = math.inf
        for step in path:
            form = step._replace(of_top=best.of_top or 0.3) if step.by_class else step
            if (losses := held_out(form)).mean() >= previous:
                break
            previous = losses.mean()
            if _is_clear(plain - losses, _CLEARLY_BETTER) and losses.mean() < least.mean():
                best, least = form, losses
    if least is plain:
        return correction, 1.0, best.name
    if not (best.bias or keeps_class):
        # Rescaling the confidence tips toss-ups over, which must be shown to put classes right.
        put_right = [problem.take(fold).put_right(problem.take(~fold).fit(best)) for fold in folds]
        keeps_class = not _is_clear(np.concatenate(put_right), _CLEARLY_RIGHT)
    sharpening, by_class, of_top = problem.parts(problem.fit(best))
    spread = np.eye(1 + len(used))[:, np.concatenate([[True], used])]
    of_top = np.concatenate([spread @ of_top[: len(by_class)], of_top[len(by_class) :]])
    flag = np.ones(int(keeps_class))
    correction = Weights(by_class=spread @ by_class, of_top=of_top, keeps_class=flag)
    return correction, math.exp(-sharpening), best.name


def _is_clear(gain: np.ndarray, standard_errors: float) -> bool:
    return bool(gain.mean() > standard_errors * gain.std() / math.sqrt(len(gain)))


class _Problem(NamedTuple):
    """Penalised log loss in the weights of a correction and the log of a sharpening."""

    logits: np.ndarray
    case: np.ndarray  # a constant, and the components
    top: np.ndarray  # 1 at the predicted class
    labels: np.ndarray

    def take(self, rows: np.ndarray) -> "_Problem":
        return _Problem(*(array[rows] for array in self))

    def parts(self, weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        width, classes = self.case.shape[1], self.top.shape[1]
        by_class, of_top = np.split(weights[1:], [width * classes])
        return weights[0], by_class.reshape(width, classes), of_top

    def losses(self, weights: np.ndarray, keeps_class: bool) -> np.ndarray:
        return -self.log_chances(weights, keeps_class)[np.arange(len(self.labels)), self.labels]

    def put_right(self, weights: np.ndarray) -> np.ndarray:
        """1 where the correction puts a case's class right, and −1 where it puts one wrong."""
        before, after = self.logits.argmax(axis=1), self.log_chances(weights).argmax(axis=1)
        return 1.0 * (after == self.labels) - (before == self.labels)

    def fit(self, form: _Form) -> np.ndarray:
        from scipy.optimize import minimize

        logits, case, top, labels = self
        width, classes = case.shape[1], top.shape[1]
        truth = np.eye(classes)[labels]
        top_bias = _BIAS_DEVIATION if form.of_top else 0.0
        kinds = [0.3, form.bias, form.by_class, top_bias, form.of_top]
        deviations = np.repeat(kinds, [1, classes, (width - 1) * classes, 1, width - 1 + classes])
        # The search runs in units in which the curvature is about 1.
        probabilities = np.exp(self.log_chances(0 * deviations))
        doubt = probabilities * (1 - probabilities)
        spread = logits - (probabilities * logits).sum(axis=1, keepdims=True)
        curvature = _sums(doubt, spread**2, case**2, top)
        units = deviations / np.sqrt(1 + curvature * deviations**2)
        precision = (units / np.maximum(deviations, 1e-9)) ** 2

        def objective(steps: np.ndarray) -> tuple[float, np.ndarray]:
            weights = steps * units
            found = self.log_chances(weights)
            slope = _sums(np.exp(found) - truth, logits * math.exp(weights[0]), case, top)
            penalty = precision * steps
            return penalty @ steps / 2 - (found * truth).sum(), slope * units + penalty

        options = {"maxiter": 60, "gtol": 0.03, "ftol": 1e-6}
        best = minimize(objective, 0 * units, jac=True, method="L-BFGS-B", options=options)
        return units * best.x

    def log_chances(self, weights: np.ndarray, keeps_class: bool = False) -> np.ndarray:
        sharpening, by_class, of_top = self.parts(weights)
        lift = self.case @ of_top[: len(by_class)] + self.top @ of_top[len(by_class) :]
        logits = self.logits * math.exp(sharpening)
        lift = np.maximum(lift, least_lift(logits, self.top)) if keeps_class else lift
        return log_softmax(logits + self.case @ by_class + self.top * lift[:, None], axis=1)


def _sums(each: np.ndarray, logits: np.ndarray, case: np.ndarray, top: np.ndarray) -> np.ndarray:
    """For each weight, the sum over cases and classes of `each` times its feature."""
    on_top = (each * top).sum(axis=1)
    parts = [(each * logits).sum()], (case.T @ each).ravel(), on_top @ case, on_top @ top
    return np.concatenate(parts)

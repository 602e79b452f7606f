"""The boldest threshold at which a system provably agrees with its expert often enough.

A deferred case agrees by definition, so the risk is the fraction of all cases that are kept and
differ. It grows with the threshold, so a fixed sequence of binomial tests needs no correction.
"""

import math
from typing import NamedTuple

import numpy as np

from deferkit.deferral.error_bound import CLUSTERED_ERRORS, fewest_cases, upper_bound
from deferkit.metrics.estimates import design_effect

# A gain is from 0 to 1, so these defer every case and none.
DEFER_ALL, KEEP_ALL = -1.0, 1.0
_MOST_TESTS = 200


class Sample(NamedTuple):
    """Random cases that trained nothing: their gains, and whether the expert differed."""

    gain: np.ndarray
    differs: np.ndarray
    groups: np.ndarray | None = None

    def thresholds(self) -> np.ndarray:
        """At position k, the highest threshold that keeps no more than k disagreements."""
        # A policy subtracts it in single precision, which must not round it up.
        gains = np.sort(self.gain[self.differs]).astype(np.float32)
        return np.append(np.nextafter(gains, np.float32(-np.inf)), KEEP_ALL)

    def clustering(self, threshold: float) -> float:
        return design_effect(self.differs & (self.gain <= threshold), self.groups, CLUSTERED_ERRORS)

    def answers_needed(self, target: float, confidence: float) -> int:
        """With fewer, nothing can be certified, however good the model is."""
        return math.ceil(fewest_cases(1 - target, confidence) * self.clustering(DEFER_ALL))


def certified_threshold(sample: Sample, target: float, confidence: float) -> float:
    """Cases with a gain of up to this may be kept. `DEFER_ALL` if the sample is too small."""
    thresholds, cases, found = sample.thresholds(), len(sample.gain), DEFER_ALL
    most = min(len(thresholds) - 1, int((1 - target) * cases))
    for count in np.unique(np.linspace(0, most, _MOST_TESTS).round().astype(int)):
        clustering = sample.clustering(thresholds[count])
        if upper_bound(count / clustering, np.array(cases / clustering), confidence) > 1 - target:
            break
        found = float(thresholds[count])
    return found


def kept_with(
    answers: int, sample: Sample, gains: np.ndarray, target: float, confidence: float
) -> float:
    """An estimate of the fraction of `gains` that a sample of so many answers would let be kept."""
    thresholds = sample.thresholds()
    size = answers / sample.clustering(KEEP_ALL)
    passing = (upper_bound(np.arange(int(size)), np.array(size), confidence) <= 1 - target).sum()
    kept = np.searchsorted(np.sort(gains), thresholds, side="right") / len(gains)
    # The k-th disagreement among n cases lies, on average, at a risk of k / (n + 1).
    risks = np.arange(len(thresholds) + 1) / (len(sample.gain) + 1)
    return float(np.interp(passing / (size + 1), risks, [0, *kept]))

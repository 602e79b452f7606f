"""Fitting the expert model, with its prior chosen by the evidence and no validation answers."""

import math

import torch
from torch import Tensor

from deferkit.deferral.expert_head import ExpertHead
from deferkit.deferral.probit import ProbitFit, fit_probit

# A prior is a position in each of these: a scale for each group of features (constant, label,
# ease, embedding, input), the lapse rate, and how alike two experts are before any answer is seen.
_WIDE = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
_SCALES = ((1.5,), _WIDE[:5], (0.1, 0.5, 1.5), _WIDE, _WIDE)
_KINSHIPS = (0.05, 0.5, 0.9)
_LAPSES = (0.0, 0.05, 0.15)
_USUAL: tuple[int, ...] = (0, 2, 1, 2, 2, 1, 1)
# Answers chosen at a sharp boundary look like coin tosses to any mild prior, so the search also
# starts from an expert who goes by the label alone, the embedding alone, or the input alone.
_STARTS = (_USUAL, (0, 3, 0, 0, 0, 1, 0), (0, 0, 0, 5, 0, 1, 0), (0, 0, 0, 0, 5, 1, 0))
_LOG_PENALTY_FOR_A_STEP = 0.4
_ANSWERS_FOR_THE_PRIOR = 2000
_EXPERTS_FOR_THE_PRIOR = 40


def fit_head(
    features: Tensor, experts: Tensor, right: Tensor, widths: tuple[int, ...], team_size: int
) -> ExpertHead:
    """Each answer has a row of `features`, the position of its expert, and whether it was right."""
    options = (*_SCALES, _LAPSES, _KINSHIPS)
    searched = range(len(options) - (team_size == 1))

    def values_of(choice: tuple[int, ...]) -> list[float]:
        return [values[index] for values, index in zip(options, choice, strict=True)]

    def fit(settings: list[float], parts: list[Tensor], sites: Tensor | None = None) -> ProbitFit:
        *scales, lapse, kinship = settings
        deviations = torch.tensor(scales).double().repeat_interleave(torch.tensor(widths))
        blocks, outcomes = [features[rows] for rows in parts], [right[rows] for rows in parts]
        return fit_probit(blocks, outcomes, deviations.pow(-2).diag(), lapse, sites, kinship)

    def merit(choice: tuple[int, ...]) -> float:
        steps = sum(abs(choice[group] - _USUAL[group]) for group in searched)
        return fits[choice].log_evidence - _LOG_PENALTY_FOR_A_STEP * steps

    counts = experts.long().bincount(minlength=team_size)
    by_expert = list(experts.argsort(stable=True).split(counts.tolist()))
    sample = _sample(by_expert)
    fits = {start: fit(values_of(start), sample) for start in _STARTS}
    best, previous = max(fits, key=merit), None
    while best != previous:
        previous = best
        for group in searched:
            for step in (-1, 1):
                choice = (*best[:group], best[group] + step, *best[group + 1 :])
                if 0 <= choice[group] < len(options[group]) and choice not in fits:
                    fits[choice] = fit(values_of(choice), sample, fits[best].sites)
                    best = max(best, choice, key=merit)
    # Few answers cannot tell the priors apart, so those tried are averaged by their merit.
    weights = torch.tensor([merit(choice) for choice in fits]).softmax(dim=0)
    settings = (weights @ torch.tensor([values_of(choice) for choice in fits])).tolist()
    is_whole = sum(map(len, sample)) == len(features)
    final = fit(settings, by_expert, fits[best].sites if is_whole else None)
    return ExpertHead(final.mean, final.covariance, settings[-2])


def _sample(by_expert: list[Tensor]) -> list[Tensor]:
    """Some answers of the busiest experts: one or two from each would not show how they differ."""
    busiest = sorted(range(len(by_expert)), key=lambda expert: -len(by_expert[expert]))
    parts = [by_expert[expert] for expert in sorted(busiest[:_EXPERTS_FOR_THE_PRIOR])]
    step = max(1, math.ceil(sum(map(len, parts)) / _ANSWERS_FOR_THE_PRIOR))
    return [rows[::step] for rows in parts]

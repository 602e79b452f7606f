"""Released functions whose successors take or give other types."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deferkit.classifiers.forms import NetworkClassifier
from deferkit.core.cases import Cases
from deferkit.core.errors import log
from deferkit.deferral import head_fitting, probit
from deferkit.deferral.expert_head import CaseSummariser, ExpertHead
from deferkit.deferral.summariser import fit_summariser
from deferkit.policy.base import BasePolicy
from deferkit.policy.routing import read_chunks


def fit_probit(
    features: Sequence[Tensor],
    right: Sequence[Tensor],
    prior_precision: Tensor,
    lapse: float = 0.0,
    sites: Tensor | None = None,
) -> probit.ProbitFit:
    blocks, outcomes = ([part.numpy() for part in parts] for parts in (features, right))
    start = None if sites is None else sites.numpy()
    fit = probit.fit_probit(blocks, outcomes, prior_precision.numpy(), lapse, start)
    tensors: Any = (torch.tensor(v) if isinstance(v, np.ndarray) else v for v in fit)
    return probit.ProbitFit(*tensors)


def fit_head(
    features: Tensor, experts: Tensor, right: Tensor, widths: tuple[int, ...], team_size: int
) -> ExpertHead:
    arrays = features.numpy(), experts.long().numpy(), right.numpy()
    return ExpertHead.from_weights(head_fitting.fit_head(*arrays, widths, team_size))


def fit_lens(classifier: nn.Module, train: Cases, validation: Cases) -> CaseSummariser:
    weights, _ = fit_summariser(NetworkClassifier(classifier), train, validation)
    return CaseSummariser.from_weights(weights)


def read_cases(policy: BasePolicy, path: Path) -> Iterator[tuple[Any, ...]]:
    return ((ids, policy.flat_inputs(cases)) for ids, cases, *_ in read_chunks(policy, path))


def tell(message: str) -> None:
    log.info(message)

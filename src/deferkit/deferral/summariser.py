"""What the expert model sees of a case, and how that is fitted. No expert's answer is used."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from deferkit import parallel
from deferkit.classifiers import Classifier, NetworkClassifier, Outputs
from deferkit.classifiers.forms import logits_and_views
from deferkit.core.cases import Cases
from deferkit.core.chunks import chunk_by_chunk
from deferkit.core.task import Task
from deferkit.deferral.columns import Columns
from deferkit.deferral.correction import Correction, fit_correction
from deferkit.deferral.expert_head import Summary, label_weights
from deferkit.formulas.summary import components_of, projected, summary_of
from deferkit.networks.inference import require_width, shared_out

COMPONENTS = 16
_SAMPLE_CASES = 4096
_SAMPLE_VALUES = 1 << 24
_CASES_FOR_CORRECTING = 10_000
_LOGITS_FOR_CORRECTING = 1 << 19
# Halfway to white: leading components are likelier to matter, but the others must have a chance.
_WHITENING = 0.5


class Projection(nn.Module):
    """Onto the leading principal components."""

    centre: Tensor
    basis: Tensor

    def __init__(self, width: int, components: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("basis", torch.zeros(width, components))

    def forward(self, features: Tensor) -> Tensor:
        return projected(self, features)


class CaseSummariser(nn.Module):
    """Summarises a case by calibrated probabilities and components of its embedding and input.

    The input is there because a classifier learns to discard what does not bear on the label,
    such as brightness, and an expert's errors may depend on just that.
    """

    temperature: Tensor

    def __init__(self, sizes: tuple[int, int, int, int]) -> None:
        """`sizes` are the width and the components of the embedding, then those of the input."""
        super().__init__()
        self.sizes = sizes
        self.register_buffer("temperature", torch.ones(()))
        self.of_embedding, self.of_input = Projection(*sizes[:2]), Projection(*sizes[2:])
        self.columns, self.correction = Columns(), Correction()
        self.calibration = "temperature"

    def forward(self, classifier: nn.Module, inputs: Tensor) -> Summary:
        return summary_of(self, *logits_and_views(classifier, inputs))

    def of_cases(self, classifier: Classifier, inputs: np.ndarray) -> list[np.ndarray]:
        """The columns of a `Summary`, for a chunk of cases and any classifier."""
        summary = summary_of(self, *map(torch.from_numpy, classifier.outputs(inputs)))
        return [column.numpy() for column in summary]

    def block_widths(self, classes: int) -> tuple[int, ...]:
        """The widths of the groups of `design`'s columns. Each group has its own prior scale."""
        return 1, label_weights(classes), 1, self.sizes[1], self.sizes[3], len(self.columns.places)


def as_classifier(classifier: Classifier | nn.Module) -> Classifier:
    return NetworkClassifier(classifier) if isinstance(classifier, nn.Module) else classifier


def fit_summariser(
    classifier: Classifier | nn.Module,
    train: Cases,
    validation: Cases,
    earlier: CaseSummariser | None = None,
    task: Task | None = None,
    corrects: bool = True,
    text_features: Sequence[int] = (),
) -> CaseSummariser:
    """Every rank must call it, and gets the same one. `earlier` lends its view of the input.

    Without `corrects`, the calibration is a temperature alone.
    """
    outputs = as_classifier(classifier).outputs
    (logits,) = shared_out(lambda inputs: outputs(inputs)[:1], validation.inputs)
    if task is not None:
        require_width("classifier", (1, *logits.shape[1:]), len(task.classes))
    classes, is_table = logits.shape[1], train.inputs.ndim == 2
    is_given = bool(task and task.given_logits) and is_table
    is_given = is_given and np.array_equal(logits, validation.inputs[:, -classes:])

    def fit() -> CaseSummariser:
        size = min(_SAMPLE_CASES, max(64, _SAMPLE_VALUES // math.prod(train.inputs.shape[1:])))
        sample = train.inputs[:: math.ceil(len(train) / size)]
        if earlier is None:
            embedded, flat = chunk_by_chunk(lambda inputs: outputs(inputs)[1:], sample)
            # Given logits are the embedding already, and would swamp the other inputs.
            flat[:, flat.shape[1] - classes * is_given :] = 0
            inputs = _principal_components(flat)
            # A text's many features would drown a category's few, so they count as components only.
            flat[:, list(text_features)] = 0
            columns = Columns.of(flat, len(task.experts)) if task and is_table else Columns()
        else:
            (embedded,) = chunk_by_chunk(lambda inputs: outputs(inputs)[1:2], sample)
            inputs = earlier.of_input.centre.numpy(), earlier.of_input.basis.numpy()
            columns = earlier.columns
        embedding = _principal_components(embedded)
        summariser = CaseSummariser((*embedding[1].shape, *inputs[1].shape))
        summariser.columns = columns
        for projection, (centre, basis) in (
            (summariser.of_embedding, embedding),
            (summariser.of_input, inputs),
        ):
            projection.centre.copy_(torch.from_numpy(centre))
            projection.basis.copy_(torch.from_numpy(basis))
        if corrects:
            unseen = [train, validation] if is_given else [validation]
            _correct(summariser, outputs, unseen, classes)
        else:
            summariser.temperature.fill_(temperature(logits, validation.labels))
        return summariser

    return parallel.from_first_rank(fit)


def _correct(
    summariser: CaseSummariser,
    outputs: Callable[[np.ndarray], Outputs],
    unseen: list[Cases],
    classes: int,
) -> None:
    """Calibrates it, on cases that the classifier was not fitted to."""

    def described(inputs: np.ndarray) -> list[np.ndarray]:
        logits, *views = outputs(inputs)
        return [logits, components_of(summariser, *map(torch.from_numpy, views)).numpy()]

    most = min(_CASES_FOR_CORRECTING, _LOGITS_FOR_CORRECTING // classes)
    step = math.ceil(sum(map(len, unseen)) / most)
    samples = [cases.take(slice(None, None, step)) for cases in unseen]
    parts = [(*chunk_by_chunk(described, cases.inputs), cases.labels) for cases in samples]
    logits, components, labels = map(np.concatenate, zip(*parts, strict=True))
    groups = [cases.groups for cases in samples if cases.groups is not None]
    first = temperature(logits, labels)
    summariser.correction, factor, summariser.calibration = fit_correction(
        logits / first, components, labels, np.concatenate(groups) if groups else None
    )
    summariser.temperature.fill_(first * factor)


def temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The temperature with the least log loss on cases that the classifier was not fitted to."""
    # Loading a policy needs neither SciPy nor scikit-learn.
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    def loss(log_temperature: float) -> float:
        scaled = log_softmax(logits.astype(float) / math.exp(log_temperature), axis=1)
        # A split with no error would drive the temperature to 0, so it is drawn gently to 1.
        return -scaled[np.arange(len(labels)), labels].sum() + log_temperature**2

    return math.exp(minimize_scalar(loss, bounds=(-4, 4), method="bounded").x)


def _principal_components(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre, and a basis scaled so that the components' variances sum to 1."""
    from sklearn.utils.extmath import randomized_svd

    centre = features.mean(axis=0)
    count = min(COMPONENTS, *features.shape)
    _, singular, directions = randomized_svd(features - centre, count, n_iter=4, random_state=0)
    deviation = singular / math.sqrt(len(features))
    # Dead units leave directions that hold only rounding error.
    real = deviation > 1e-4 * max(deviation[0], 1e-6)
    deviation, directions = deviation[real], directions[real]
    kept = deviation ** (1 - _WHITENING)
    return centre, directions.T * (kept / deviation / max(np.linalg.norm(kept), 1e-12))

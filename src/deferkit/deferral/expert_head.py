"""The label-aware expert model as torch modules, for query strategies, networks and exports."""

from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from deferkit.classifiers.forms import logits_and_views
from deferkit.formulas import expert
from deferkit.formulas.arrays import Probabilities, Summary, Weights
from deferkit.networks.buffers import Buffers, tensors_of


class Projection(Buffers):
    """Onto the leading principal components."""

    required: ClassVar[tuple[str, ...]] = ("centre", "basis")

    def __init__(self, width: int, components: int) -> None:
        super().__init__(centre=torch.zeros(width), basis=torch.zeros(width, components))

    def forward(self, features: Tensor) -> Tensor:
        return expert.projected(self, features)


class CaseSummariser(Buffers):
    """What the expert model sees of a case."""

    temperature: Tensor
    required: ClassVar[tuple[str, ...]] = ("temperature",)

    def __init__(self, sizes: tuple[int, int, int, int]) -> None:
        """`sizes` are the width and the components of the embedding, then those of the input."""
        super().__init__(temperature=torch.ones(()))
        self.sizes, self.calibration, empty = sizes, "temperature", torch.zeros(0)
        self.of_embedding, self.of_input = Projection(*sizes[:2]), Projection(*sizes[2:])
        self.columns = Buffers(places=empty.long(), centre=empty, scale=empty.clone())
        self.correction = Buffers(
            **{n: empty.clone() for n in ("by_class", "of_top", "keeps_class")}
        )

    @classmethod
    def from_weights(cls, weights: Weights, further_inputs: int = 0) -> Self:
        """It ignores the last `further_inputs` inputs, as a precomputed classifier's logits."""
        state = tensors_of(weights)
        for name in ("of_input.centre", "of_input.basis"):
            padding = state[name].new_zeros(further_inputs, *state[name].shape[1:])
            state[name] = torch.cat([state[name], padding])
        sizes = *state["of_embedding.basis"].shape, *state["of_input.basis"].shape
        summariser = cls(sizes)
        summariser.load_state_dict(state)
        return summariser

    def forward(self, classifier: nn.Module, inputs: Tensor) -> Summary:
        return expert.summary_of(self, *logits_and_views(classifier, inputs))

    def block_widths(self, classes: int) -> tuple[int, ...]:
        return expert.block_widths(self, classes)


class ExpertHead(Buffers):
    """a(x, y): a Gaussian posterior over each expert's probit weights on the features of `design`.

    `lapse` is the probability of a slip either way, however far a case lies from the boundary.
    `guess` is the further probability of a right answer where the expert does not know.
    A curved model also has weights on RBF features, which come last and are stored as `bumps`.
    """

    mean: Tensor  # (E, D)
    covariance: Tensor  # (E, D, D)
    required: ClassVar[tuple[str, ...]] = ("mean", "covariance", "lapse")

    def __init__(
        self, mean: Tensor, covariance: Tensor, lapse: float = 0.0, guess: float = 0.0
    ) -> None:
        rates = {"lapse": mean.new_tensor(lapse), "guess": mean.new_tensor(guess)}
        super().__init__(mean=mean, covariance=covariance, **rates)
        shapes = {"centres": (0, 0), "precisions": (0, 0), "heights": (0,)}
        self.bumps = Buffers(**{name: mean.new_zeros(shape) for name, shape in shapes.items()})

    @classmethod
    def from_weights(cls, weights: Weights) -> Self:
        """In the precision that it was fitted in."""
        posterior = torch.tensor(weights.mean), torch.tensor(weights.covariance)
        head = cls(*posterior, float(weights.lapse), float(weights.guess))
        head.bumps.load_state_dict({k: torch.tensor(v) for k, v in vars(weights.bumps).items()})
        return head

    def expanded(self, features: Tensor) -> Tensor:
        """`design`'s features with the RBF features added, unless they are there already."""
        is_whole = features.shape[1] == self.mean.shape[1]
        return features if is_whole else expert.with_rbf_features(self.bumps, features)

    def moments(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of each expert's score, both (N, E)."""
        features = self.expanded(features)
        variance = ((features @ self.covariance) * features).sum(dim=2).T
        return features @ self.mean.T, variance.clamp(min=0)

    def moments_by_label(self, summary: Summary) -> tuple[Tensor, Tensor]:
        """`moments` for every label, (N, E, K)."""
        return expert.moments_by_label(self, summary)

    def forward(self, summary: Summary) -> Probabilities:
        return expert.label_aware_probabilities(self, summary)

    def chance_right(self, mean: Tensor, variance: Tensor) -> Tensor:
        return expert.chance_right(self, mean, variance)

    @property
    def span(self) -> Tensor:
        return expert.span_of(self)

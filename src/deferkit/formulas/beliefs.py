"""What passes from a classifier to the expert model, and from that to the rule."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor


class Summary(NamedTuple):
    """All that the expert model sees of a batch of cases."""

    probabilities: "Tensor"  # (N, K), calibrated
    components: "Tensor"  # (N, C)


class Beliefs(NamedTuple):
    """What a trained model holds about a batch, before any cost is applied.

    Args:
        classes: (B, K): the chance of each label.
        experts: (B, E): the chance that each expert is right. Some losses do not estimate it.
        preference: (B, E): the method's own score, positive to defer, when it is not
            `experts - max(classes)`.
        experts_by_label: (B, E, K): the chance that each expert is right if the label is k.

    Example:
        >>> import torch
        >>> from deferkit.deferral import Rule
        >>> beliefs = Beliefs(torch.tensor([[0.25, 0.75]]), experts=torch.tensor([[1.0]]))
        >>> Rule().verdicts(beliefs).gain.item()
        0.25
    """

    classes: "Tensor"
    experts: "Tensor | None" = None
    preference: "Tensor | None" = None
    experts_by_label: "Tensor | None" = None

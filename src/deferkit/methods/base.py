"""What every method provides."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from deferkit.core.components import Component

if TYPE_CHECKING:
    from deferkit.methods.setup import TrainingSetup
    from deferkit.policy.policy import Policy
    from deferkit.training.stage import Stage


@dataclass(frozen=True, kw_only=True)
class Method(Component):
    """A recipe of stages that ends in a policy: a choice of the `method` group.

    A method whose `trains_rejector` is false gets no rejector, and needs no training answers.

    Example:
        >>> from deferkit.policy import ConfidenceScorer
        >>> @dataclass(frozen=True, kw_only=True)
        ... class TrustTheExpert(Method):
        ...     accuracy: float = 0.9
        ...
        ...     def fit(self, setup):
        ...         scorer = ConfidenceScorer(setup.data.task, setup.model, (self.accuracy,))
        ...         scorer.classifier = setup.trained_classifier()
        ...         return setup.candidate(scorer).policy
        >>> TrustTheExpert(accuracy=0.8).accuracy
        0.8
    """

    trains_rejector: ClassVar[bool] = True

    @abstractmethod
    def fit(self, setup: "TrainingSetup") -> "Policy":
        """Train and choose on the setup's data. A method never sees a test case."""

    def first_stage(self, setup: "TrainingSetup") -> "Stage":
        """The stage between whose epochs live questions are asked. Its module has a `classifier`.

        It is trained before `fit`, which finds the module in `setup.first_module`.
        """
        return setup.classifier_stage()

    def check(self, setup: "TrainingSetup") -> None:
        """Raise, before any training, if the parts do not fit together."""
        setup.model.classifier(setup.data.task)
        if self.trains_rejector:
            setup.rejector.rejector(setup.data.task)

"""How to build a policy: the settings, and the parts that they name."""

from dataclasses import dataclass, field
from typing import Any, Self

from deferkit.active import QueryStrategy
from deferkit.classifiers.tabular import CrossFitted
from deferkit.core.components import build
from deferkit.core.config_keys import OPTIONAL_GROUPS
from deferkit.core.hardware import Hardware
from deferkit.core.settings import Settings
from deferkit.deferral.rule import Rule
from deferkit.losses import CrossEntropyLoss, DeferralLoss, RealizableLoss
from deferkit.methods.base import Method
from deferkit.methods.label_aware import LabelAware
from deferkit.methods.selective import Selective
from deferkit.modules import Optimisation
from deferkit.networks import Architecture, Given, Linear, as_architecture

PARTS: dict[str, Any] = {
    "method": Method,
    "model": Architecture,
    "rejector": Architecture,
    "loss": DeferralLoss,
}


@dataclass(frozen=True)
class Recipe:
    """All that `build_policy` needs besides the cases and the answers.

    Args:
        settings: The top-level keys of `deferkit train`.
        method: The stages to train.
        model: The classifier's architecture.
        rejector: The rejector's, for a method that has one.
        loss: The deferral loss, for a method that has one.
        strategy: How to choose the questions. Without one they are drawn at random.
        hardware: Where to train.
        impute_answers: Whether the method learns from an expected answer where there is no real
            one. With a strategy it always does.
        optimizer: As for `Optimisation`.
        scheduler: The same.
        callbacks: Lightning callbacks for every stage, in a list or by name.

    Example:
        >>> from deferkit.methods import Staged
        >>> settings = Settings(epochs=5, batch_size=64, learning_rate=0.01, max_defer=0.2)
        >>> Recipe(settings, Staged(), Linear()).rule.max_defer
        0.2
    """

    settings: Settings
    method: Method
    model: Architecture
    rejector: Architecture = field(default_factory=Linear)
    loss: DeferralLoss = field(default_factory=CrossEntropyLoss)
    strategy: QueryStrategy | None = None
    hardware: Hardware = field(default_factory=Hardware)
    impute_answers: bool = False
    optimizer: Any = None
    scheduler: Any = None
    callbacks: Any = None

    def __post_init__(self) -> None:
        _ = self.rule, self.optimisation  # each checks its own settings

    @classmethod
    def of(cls, config: dict[str, Any]) -> Self:
        """From a run's config. It makes every check that needs no data."""
        fields = {"active": "strategy"}
        parts: dict[str, Any] = {
            fields.get(group, group): as_architecture(config[group], group)
            if kind is Architecture
            else build(config[group], kind, group)
            for group, kind in {**PARTS, "active": QueryStrategy}.items()
            if config[group] is not None and config[group].keys() - {"name"}
        }
        parts |= {group: config.get(group) for group in OPTIONAL_GROUPS}
        return cls(Settings.of(config), hardware=Hardware.of(config["trainer"]), **parts)

    @property
    def needs_lightning(self) -> bool:
        """False only where it is sure that no stage is trained and no Trainer setting is given."""
        has_weights = type(self.model) is not Given and not isinstance(self.model, CrossFitted)
        is_live = self.strategy is not None and self.strategy.live is True
        is_set = self.hardware.flags or self.hardware.compile or self.callbacks
        may_train = type(self.method) not in (LabelAware, Selective)
        return bool(has_weights or is_live or is_set or may_train)

    @property
    def rule(self) -> Rule:
        given = self.settings
        return Rule(given.costs(), max_defer=given.max_defer, capacity=given.capacities())

    @property
    def optimisation(self) -> Optimisation:
        given = self.settings
        # That loss is least at very large weights, which a linear layer needs long steps to reach.
        is_linear = isinstance(self.model, Linear) and isinstance(self.rejector, Linear)
        usual = 0.1 if is_linear and isinstance(self.loss, RealizableLoss) else 0.003
        rate = usual if given.learning_rate == "auto" else given.learning_rate
        return Optimisation(rate, given.weight_decay, given.warmup, self.optimizer, self.scheduler)

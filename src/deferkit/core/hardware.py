"""Where a run trains: the `trainer` group."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

from deferkit.core.components import Component, build
from deferkit.core.errors import require

Precision = Literal["auto", "32-true", "bf16-mixed", "16-mixed"]
_SPELLINGS = {"32": "32-true", "bf16": "bf16-mixed", "16": "16-mixed"}


@dataclass(frozen=True, kw_only=True)
class Hardware(Component):
    """Where and how each stage's Trainer runs.

    Args:
        accelerator: `auto` is a CUDA GPU if there is one, and `gpu` is CUDA or Apple's `mps`. Also
            `cpu`, `cuda`, `mps`, or a torch backend that is registered with Lightning.
        devices: The ranks on each node; `auto` means every visible GPU.
        nodes: The number of machines.
        precision: `auto` is bf16 on a GPU that has it.
        threads: Of the CPU. `auto` is one for a small problem.
        progress: Whether to show progress on standard error.
        checkpoint_seconds: The least time between two checkpoints.
        compile: Whether to train through `torch.compile`, or the name of its backend.
        flags: Any other arguments of Lightning's Trainer.

    Example:
        >>> Hardware.of({"accelerator": "cpu", "gradient_clip_val": 1.0}).flags
        {'gradient_clip_val': 1.0}
    """

    accelerator: str = "auto"
    devices: int | Literal["auto"] = 1
    nodes: int = 1
    precision: Precision = "auto"
    threads: int | Literal["auto"] = "auto"
    progress: bool = True
    checkpoint_seconds: float = 1.0
    compile: bool | str = False
    flags: dict[str, Any] = field(default_factory=dict, hash=False)

    @classmethod
    def of(cls, trainer: Mapping[str, Any]) -> Self:
        """From the `trainer` group, in which deferkit's keys and Lightning's stand together."""
        own = {"name", "_target_", *(each.name for each in fields(cls))}
        given = {"_target_": "deferkit.core.Hardware"} | {k: trainer[k] for k in own & {*trainer}}
        if "precision" in given:
            given["precision"] = _SPELLINGS.get(str(given["precision"]), given["precision"])
        flags = {key: value for key, value in trainer.items() if key not in own}
        return build(given | {"flags": {**trainer.get("flags", {}), **flags}}, cls, "trainer")

    def __post_init__(self) -> None:
        for name in ("devices", "nodes", "threads"):
            count = getattr(self, name)
            require(count == "auto" or count >= 1, f"trainer.{name} must be 1 or more.")
        require(
            self.devices != "auto" or self.accelerator in ("gpu", "cuda"),
            "trainer.devices=auto counts GPUs. On the CPU, give a number.",
        )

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
        accelerator: `auto` is a CUDA GPU if one works, and `gpu` is CUDA or Apple's `mps`. Also
            `cpu`, `cuda`, `cuda:N`, `mps`, or a torch backend that is registered with Lightning.
        devices: The number of ranks on each node, or a list of GPU indices. `auto` means
            every visible GPU.
        nodes: The number of machines.
        precision: `auto` is bf16 on a GPU that has it.
        threads: Of the CPU. `auto` is one for a small problem.
        progress: Whether to show progress on standard error.
        checkpoint_seconds: The least time between two checkpoints. Slow ones are spaced further
            apart, unless this is 0.
        compile: Whether to train through `torch.compile`, or the name of its backend.
        flags: Any other arguments of Lightning's Trainer.
    """

    accelerator: str = "auto"
    devices: int | tuple[int, ...] | Literal["auto"] = 1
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
        kind, _, index = self.accelerator.partition(":")
        if kind == "cuda" and index.isdigit():
            require(self.devices == 1, f"cuda:{index} is one GPU. Set trainer.devices=1.")
            vars(self).update(accelerator=kind, devices=(int(index),))
        if isinstance(listed := self.devices, list | tuple):
            vars(self).update(devices=tuple(listed))
            require(
                listed and min(listed) >= 0 and len({*listed}) == len(listed),
                "As a list, trainer.devices holds distinct GPU indices, such as [0,2].",
            )
            require(
                self.accelerator in ("auto", "gpu", "cuda"),
                f"A list in trainer.devices names CUDA GPUs. On {self.accelerator}, give a number.",
            )
        for name in ("devices", "nodes", "threads"):
            count = getattr(self, name)
            require(not isinstance(count, int) or count >= 1, f"trainer.{name} must be 1 or more.")
        require(
            self.devices != "auto" or self.accelerator in ("gpu", "cuda"),
            "trainer.devices=auto counts GPUs. On the CPU, give a number.",
        )

"""The fitter of a run that trains no network, and so need not wait for Lightning to load."""

from typing import TYPE_CHECKING, cast

from deferkit.core.hardware import Hardware
from deferkit.core.records import StageRow
from deferkit.training.devices import device_for

if TYPE_CHECKING:
    from deferkit.training.fitting import Fitter


class _IdleFitter:
    def __init__(self, hardware: Hardware) -> None:
        self.hardware, self.device = hardware, device_for(hardware)
        self.stages: list[StageRow] = []
        self.seconds: dict[str, float] = {}


def idle_fitter(hardware: Hardware) -> "Fitter":
    """All of a `Fitter` but the means to fit."""
    return cast("Fitter", _IdleFitter(hardware))

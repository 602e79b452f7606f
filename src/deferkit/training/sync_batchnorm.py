"""`sync_batchnorm=True`, in a form that leaves the network as it was."""

from pytorch_lightning.plugins import TorchSyncBatchNorm
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from deferkit.core.errors import require


class ReversibleSyncBatchNorm(TorchSyncBatchNorm):
    """Lightning's own plugin drops whatever a subclass adds, such as timm's fused activation."""

    def apply(self, model: nn.Module) -> nn.Module:
        self._originals = {n: m for n, m in model.named_modules() if isinstance(m, _BatchNorm)}
        for name, layer in self._originals.items():
            model.set_submodule(name, _synchronised(layer).train(layer.training))
        return model

    def revert(self, model: nn.Module) -> nn.Module:
        for name, layer in getattr(self, "_originals", {}).items():
            layer.load_state_dict(model.get_submodule(name).state_dict())
            model.set_submodule(name, layer)
        return model


def _synchronised(layer: nn.Module) -> nn.Module:
    if isinstance(layer, nn.SyncBatchNorm):
        return layer
    if type(layer).__module__.startswith("timm."):
        from timm.layers import convert_sync_batchnorm

        return convert_sync_batchnorm(layer)
    require(
        type(layer).forward is _BatchNorm.forward,
        f"sync_batchnorm would replace the forward method of {type(layer).__name__}. Turn it off, "
        "or derive that layer from SyncBatchNorm.",
    )
    return nn.SyncBatchNorm.convert_sync_batchnorm(layer)

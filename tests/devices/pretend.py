"""A pretend accelerator: it computes on the CPU, and refuses mixed devices as a GPU does.

Importing this changes torch for good, so it is done in a process of its own.
"""

import torch
from pytorch_lightning.accelerators import AcceleratorRegistry, CPUAccelerator
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

aten = torch.ops.aten
# A GPU takes these across devices too.
COPIES = (aten.copy_.default, aten._to_copy.default, aten._has_compatible_shallow_copy_type.default)
INDEXING = (aten.index.Tensor, aten.index_put_.default, aten.index_put.default)


class Backend(_DummyBackendModule):
    """Its generator is only a number, so that a test can see it seeded and restored."""

    seed = 0

    def manual_seed(self, seed):
        self.seed = seed

    def get_rng_state(self, device=None):
        return self.seed

    def set_rng_state(self, state, device=None):
        self.seed = state


_setup_privateuseone_for_python_backend("pretend", Backend())
DEVICE = torch.device("pretend", 0)


class Pretend(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    operations = 0
    most_elements = float("inf")

    @staticmethod
    def __new__(cls, host):
        if host.numel() > cls.most_elements:
            raise torch.OutOfMemoryError("The pretend device is full.")
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        with torch.inference_mode(host.is_inference()):
            made = cls._make_wrapper_subclass(
                cls, host.shape, dtype=host.dtype, device=DEVICE, **layout
            )
        made.host = host
        return made

    def __repr__(self):
        return f"Pretend({self.host})"

    def __reduce_ex__(self, protocol):
        return self.host.detach().__reduce_ex__(protocol)

    def tolist(self):
        return self.host.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert a pretend tensor to numpy. Use Tensor.cpu() first.")
        return self.host.numpy(force=True).copy()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        cls.operations += 1
        kwargs = dict(kwargs or {})
        checked = (args[:1], args[2:]) if func in INDEXING else (args, kwargs)
        on_host = [
            t for t in tree_leaves(checked) if type(t) is not cls and isinstance(t, torch.Tensor)
        ]
        if func not in COPIES and any(tensor.ndim for tensor in on_host):
            raise RuntimeError(f"Expected all tensors to be on the same device in {func}.")
        target = kwargs.get("device") or DEVICE
        if "device" in kwargs:
            kwargs["device"] = torch.device("cpu")
        plain_args, plain_kwargs = tree_map_only(cls, lambda tensor: tensor.host, (args, kwargs))
        result = func(*plain_args, **plain_kwargs)
        if target.type == "cpu" or func is aten.copy_.default:
            return args[0] if func is aten.copy_.default else result
        return return_and_correct_aliasing(
            func, args, kwargs, tree_map_only(torch.Tensor, cls, result)
        )


def copy_from(source, target, non_blocking=False):
    getattr(target, "host", target).copy_(getattr(source, "host", source))
    return target


KERNELS = torch.library.Library("aten", "IMPL")
for name, kernel in {
    "empty.memory_format": lambda size, dtype=None, memory_format=None, **_: Pretend(
        torch.empty(size, dtype=dtype, memory_format=memory_format)
    ),
    "empty_strided": lambda size, stride, dtype=None, **_: Pretend(
        torch.empty_strided(size, stride, dtype=dtype)
    ),
    "arange": lambda end, dtype=None, **_: Pretend(torch.arange(end, dtype=dtype)),
    "_copy_from": copy_from,
}.items():
    KERNELS.impl(name, kernel, "PrivateUse1")


class PretendAccelerator(CPUAccelerator):
    def setup_device(self, device):
        assert device == DEVICE

    @staticmethod
    def get_parallel_devices(devices):
        return [DEVICE]

    @staticmethod
    def name():
        return "pretend"


AcceleratorRegistry.register("pretend", PretendAccelerator)

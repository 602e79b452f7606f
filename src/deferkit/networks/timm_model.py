"""The image models of the timm library, new or pretrained."""

import difflib
import re
from dataclasses import dataclass, field, replace
from statistics import fmean
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from deferkit.core.components import describe
from deferkit.core.errors import UserError, reason_of, require
from deferkit.core.task import Task
from deferkit.networks.base import Architecture, Network, is_restoring, require_images
from deferkit.networks.inference import evaluating

# A stored policy supplies the fields too, so none may name a file, a repository or code.
_REGISTERED_NAME = re.compile(r"(timm/)?\w[\w.-]*")
_WORD = re.compile(r"\w*")
_NOT_OPTIONS = re.compile(
    r"pretrained.*|checkpoint_path|cache_dir|model_name|num_classes|in_chans|features_only|device"
)


class _Resize(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, images: Tensor) -> Tensor:
        shrinks = self.size < max(images.shape[2:])
        return nn.functional.interpolate(images, self.size, mode="bicubic", antialias=shrinks)


@dataclass(frozen=True, kw_only=True)
class TimmModel(Architecture):
    """Any model that timm registers, with a new linear head. It needs the `encoders` extra.

    Args:
        architecture: A name from `timm.list_models()`, perhaps with a tag: `resnet18.a1_in1k`.
        pretrained: Whether to start from timm's weights, with their own normalisation. They are
            fetched for training only: a saved policy holds all its weights.
        image_size: The side to which the network resizes its inputs. By default it does not.
        options: Passed on to `timm.create_model`: numbers, booleans, words, and lists of those.
    """

    architecture: str = "resnet18"
    pretrained: bool = False
    image_size: int | None = None
    options: dict[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        require(
            _REGISTERED_NAME.fullmatch(self.architecture),
            f"A timm architecture is a name from timm.list_models(), such as resnet18.a1_in1k, "
            f"and not a path or a repository, as {self.architecture!r} is.",
        )
        require(
            self.image_size is None or self.image_size >= 1, "timm's image_size must be 1 or more."
        )
        for key, value in self.options.items():
            require(
                not _NOT_OPTIONS.fullmatch(key),
                f"Remove {key} from timm's options. The data decides the inputs and outputs, and "
                "weights come only from pretrained=true.",
            )
            require(
                _is_simple(value),
                f"timm's option {key} is {value!r}. Give a number, a boolean, a word or a list.",
            )

    def body(self, task: Task) -> tuple[nn.Module, int]:
        require_images(task, 1, "timm")
        channels, *sides = task.input_shape
        sides = [self.image_size] * 2 if self.image_size else sides
        published = self._published()
        options = {"img_size": tuple(sides)} if published.get("fixed_input_size") else {}
        try:
            model = _timm().create_model(
                self._name,
                pretrained=self.pretrained and not is_restoring(),
                num_classes=0,
                in_chans=channels,
                **options | self.options,
            )
        except Exception as error:
            fix = "Check its options and image_size"
            if self.pretrained:
                fix += ", and that its weights are cached or huggingface.co can be reached"
            raise UserError(
                f"timm cannot build {self._name} ({reason_of(error)}). {fix}."
            ) from error
        layers = nn.Sequential(_Resize(sides[0]) if self.image_size else nn.Identity(), model)
        try:
            with evaluating(layers):
                _, width = layers(torch.zeros(2, *task.input_shape)).shape
        except Exception as error:
            raise UserError(
                f"timm's {self._name} gives no vector for images of {sides[0]}×{sides[1]} "
                f"({reason_of(error)}). Check its options, or set image_size to its own, "
                f"{published.get('input_size', [224])[-1]}."
            ) from error
        return layers, width

    def _network(self, task: Task, outputs: int) -> Network:
        body, width = self.body(task)
        if self.pretrained:
            task = _as_pretrained(task, self._published())
        # Not in channels-last order, which some of timm's models cannot take.
        return Network(task, body, self.head(task, width, outputs), describe(self))

    @property
    def _name(self) -> str:
        return self.architecture.removeprefix("timm/")

    def _published(self) -> dict[str, Any]:
        """What timm's own registry says of the weights. Nothing is fetched."""
        timm = _timm()
        known = [*timm.list_models(), *timm.list_models(include_tags=True)]
        if self._name not in known:
            near = dict.fromkeys(difflib.get_close_matches(self._name, known, n=6))
            fix = f"Near names: {', '.join(near)}" if near else "See timm.list_models()"
            raise UserError(f"timm has no model {self._name}. {fix}.")
        published = timm.models.get_pretrained_cfg(self._name)
        require(
            not self.pretrained or (published is not None and published.has_weights),
            f"timm has no weights for {self._name}. Set pretrained=false, or choose from "
            "timm.list_pretrained().",
        )
        return {} if published is None else published.to_dict()


def _timm() -> ModuleType:
    try:
        import timm
    except ImportError as error:
        raise UserError("This network needs timm: pip install 'deferkit[encoders]'.") from error
    return timm


def _is_simple(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_simple, value))
    if isinstance(value, str):
        return bool(_WORD.fullmatch(value))
    return value is None or isinstance(value, int | float)


def _as_pretrained(task: Task, published: dict[str, Any]) -> Task:
    """The task with a checkpoint's statistics, on the scale of the data's pixels."""
    if not task.mean or min(task.mean) < 0 or 0.5 < max(task.std) < 2:
        # These are not raw pixels, so the checkpoint's statistics do not apply.
        return task
    white = 255 if max(*task.mean, *task.std) > 1 else 1

    def by_channel(values: tuple[float, ...]) -> tuple[float, ...]:
        if len(values) != len(task.mean):
            values = (fmean(values),) * len(task.mean)
        return tuple(value * white for value in values)

    return replace(task, mean=by_channel(published["mean"]), std=by_channel(published["std"]))

"""An image's vector is the model's pooled output, its class token, or CLIP's own embedding."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from deferkit.core.errors import UserError, require
from deferkit.core.hashing import digest
from deferkit.core.large_arrays import cached_array
from deferkit.preprocessing.encoders.base import Encoder, has_halves
from deferkit.preprocessing.progress import batches

_USUAL_SIZE = 224
_BATCH_PIXELS = 8 * _USUAL_SIZE**2


class ImageEncoder(Encoder):
    reads = "images"
    input_name = "pixel_values"
    half = "get_image_features"

    @cached_property
    def own_size(self) -> int:
        """The side of the images that the model was trained on."""
        processor = self._processor
        if hasattr(processor, "data_config"):
            return processor.data_config["input_size"][-1]
        sizes = dict(getattr(processor, "crop_size", None) or processor.size)
        return sizes.get("height") or sizes.get("shortest_edge") or _USUAL_SIZE

    def embed(self, count: int, pixels: Callable[[slice], np.ndarray], size: int) -> np.ndarray:
        """`pixels` gives some of the images as (N, 3, H, W) bytes, so they need not all be held."""
        vectors = np.empty((count, 0), dtype=np.float32)
        for part in batches(count, max(1, _BATCH_PIXELS // size**2), "Embedding images"):
            # A class token is a view of all the tokens, so holding on to `found` would keep them.
            found = self._vectors(pixels(part), size)
            if not part.start:
                vectors = np.empty((count, found.shape[1]), dtype=np.float32)
            vectors[part] = found
        return vectors

    def embed_once(
        self, content: str, count: int, pixels: Callable[[slice], np.ndarray], size: int
    ) -> np.ndarray:
        """`embed`, kept in the cache. `content` is a digest of the images."""
        files = self.files
        name = f"image-vectors-{digest([content, size, files.weights, files.revision])[:24]}"
        return cached_array(name, lambda: self.embed(count, pixels, size))

    @cached_property
    def _processor(self) -> Any:
        # The model comes first: its message is the clearer one if it does not read images.
        _ = self.model
        processor = self.load("AutoImageProcessor")
        require(
            "spatial_shapes" not in getattr(processor, "model_input_names", ()),
            f"The encoder {self.files.name} takes images of any shape as patches, which deferkit "
            "does not make. Choose its variant with a fixed resolution.",
        )
        return processor

    def _vectors(self, pixels: np.ndarray, size: int) -> np.ndarray:
        import torch

        images = torch.tensor(pixels, device=self.model.device).float()
        images = images.contiguous(memory_format=torch.channels_last)
        if images.shape[2:] != (size, size):
            # Bilinear enlargement of tiny images costs an encoder about two points of accuracy.
            images = torch.nn.functional.interpolate(images, size, mode="bicubic", antialias=True)
            images = images.clamp(0, 255)
        images = self._normalised(images)
        try:
            with torch.inference_mode():
                return self._pooled(images).flatten(1).cpu().numpy()
        except (AssertionError, RuntimeError, ValueError) as error:
            raise UserError(
                f"The encoder {self.files.name} cannot embed images of {size}×{size} ({error}). "
                f"Its own size is data.image_size={self.own_size}."
            ) from error

    def _normalised(self, images: Any) -> Any:
        """The processor's arithmetic, for a whole batch on the model's device."""
        processor, white = self._processor, 255.0
        if hasattr(processor, "data_config"):
            statistics = [processor.data_config["mean"], processor.data_config["std"]]
        elif self.files.revision is None:
            # A policy of deferkit 0.1.0 learned from these, whatever the processor's switches say.
            statistics = [processor.image_mean, processor.image_std]
        else:
            white = 1 / processor.rescale_factor if getattr(processor, "do_rescale", True) else 1
            normalises = getattr(processor, "do_normalize", False)
            statistics = [processor.image_mean, processor.image_std] if normalises else [0, 1]
            if getattr(processor, "do_flip_channel_order", False):
                images = images.flip(1)
        mean, std = (images.new_tensor(values).view(-1, 1, 1) * white for values in statistics)
        return (images - mean) / std

    def _pooled(self, images: Any) -> Any:
        model = self.model
        flexible = {"interpolate_pos_encoding"} & set(inspect.signature(model.forward).parameters)
        inputs = {"pixel_values": images, **dict.fromkeys(flexible, True)}
        if has_halves(model):
            return self._shared_vectors(**inputs)
        output = model(**inputs)
        hidden = output.last_hidden_state
        # A ViT's pooling layer is random unless its checkpoint happens to include one.
        is_learnt = any(name.startswith("pooler.") for name, _ in model.named_parameters())
        pooled = getattr(output, "pooler_output", None)
        if hidden.ndim == 3 and (pooled is None or is_learnt):
            return hidden[:, 0]
        return hidden.mean(dim=(2, 3)) if pooled is None else pooled

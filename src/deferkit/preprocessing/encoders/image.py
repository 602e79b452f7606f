"""An image's vector is the model's pooled output, or its class token."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from deferkit.core.array_cache import cached_array
from deferkit.core.errors import UserError
from deferkit.core.hashing import digest
from deferkit.preprocessing.encoders.base import Encoder
from deferkit.preprocessing.progress import batches

_USUAL_SIZE = 224
_BATCH_PIXELS = 8 * _USUAL_SIZE**2


class ImageEncoder(Encoder):
    reads = "images"
    input_name = "pixel_values"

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
        name = f"image-vectors-{digest([content, size, self.files.weights])[:24]}"
        return cached_array(name, lambda: self.embed(count, pixels, size))

    @cached_property
    def _processor(self) -> Any:
        # The model comes first: its message is the clearer one if it does not read images.
        _ = self.model
        return self.load("AutoImageProcessor")

    def _vectors(self, pixels: np.ndarray, size: int) -> np.ndarray:
        import torch

        model, processor = self.model, self._processor
        if hasattr(processor, "data_config"):
            statistics = [processor.data_config["mean"], processor.data_config["std"]]
        else:
            statistics = [processor.image_mean, processor.image_std]
        mean, std = torch.tensor(statistics, device=model.device).view(2, 3, 1, 1) * 255
        images = torch.tensor(pixels, device=model.device).float()
        images = images.contiguous(memory_format=torch.channels_last)
        if images.shape[2:] != (size, size):
            # Bilinear enlargement of tiny images costs an encoder about two points of accuracy.
            images = torch.nn.functional.interpolate(images, size, mode="bicubic", antialias=True)
            images = images.clamp(0, 255)
        flexible = {"interpolate_pos_encoding"} & set(inspect.signature(model.forward).parameters)
        try:
            with torch.inference_mode():
                output = model(pixel_values=(images - mean) / std, **dict.fromkeys(flexible, True))
        except (AssertionError, RuntimeError, ValueError) as error:
            raise UserError(
                f"The encoder {self.files.name} cannot embed images of {size}×{size} ({error}). "
                f"Its own size is data.image_size={self.own_size}."
            ) from error
        hidden = output.last_hidden_state
        # A ViT's pooling layer is random unless its checkpoint happens to include one.
        is_learnt = any(name.startswith("pooler.") for name, _ in model.named_parameters())
        pooled = getattr(output, "pooler_output", None)
        if hidden.ndim == 3 and (pooled is None or is_learnt):
            pooled = hidden[:, 0]
        elif pooled is None:
            pooled = hidden.mean(dim=(2, 3))
        return pooled.flatten(1).cpu().numpy()

"""The rejector of Figure 2 on CIFAR-10: a small network on the vectors of a frozen DINOv2.

The paper's rejector is far larger than most of its classifiers. This is the strongest one that a
CPU can afford, because each image passes through the encoder once for the whole sweep.
"""

import hashlib
from functools import cache

import torch
from torch import Tensor, nn
from transformers import AutoModel

ENCODER, SIZE, WIDTH = "facebook/dinov2-small", 98, 384
_vectors: dict[bytes, Tensor] = {}


class FrozenRejector(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.head = nn.Sequential(nn.Linear(WIDTH, 128), nn.ReLU(), nn.Linear(128, outputs))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(embed(images.cpu()).to(images.device))


@torch.no_grad()
def embed(images: Tensor) -> Tensor:
    keys = [hashlib.sha1(image).digest() for image in images.contiguous().numpy()]
    new = [row for row, key in enumerate(keys) if key not in _vectors]
    for start in range(0, len(new), 64):
        rows = new[start : start + 64]
        larger = nn.functional.interpolate(images[rows], SIZE, mode="bicubic")
        vectors = _encoder()(larger).pooler_output.float()
        _vectors.update(zip([keys[row] for row in rows], vectors, strict=True))
    return torch.stack([_vectors[key] for key in keys])


@cache
def _encoder() -> nn.Module:
    # Loading must not move the random stream of whichever run comes first.
    with torch.random.fork_rng(), torch.inference_mode(False):
        return AutoModel.from_pretrained(ENCODER).eval()

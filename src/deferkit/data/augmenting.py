"""Augmentation of a whole batch of images in one indexing step."""

import torch
from torch import Tensor


def flip_and_shift(images: Tensor, generator: torch.Generator) -> Tensor:
    """Mirror half of the images, and move each by up to an eighth of its size, repeating edges.

    The images stay on their device. The few draws come from a CPU generator, so that every device
    sees the same.
    """
    count, _, height, width = images.shape
    device = images.device

    def shifted(size: int) -> Tensor:
        reach = size // 8
        shift = torch.randint(-reach, reach + 1, (count, 1), generator=generator)
        return (torch.arange(size) + shift).clamp(0, size - 1)

    rows, columns = shifted(height), shifted(width)
    mirrored = torch.rand(count, 1, generator=generator) < 0.5
    columns = torch.where(mirrored, columns.flip(1), columns)
    rows, columns = (index.to(device, non_blocking=True) for index in (rows, columns))
    cases = torch.arange(count, device=device)[:, None, None]
    pixels = images.permute(0, 2, 3, 1)[cases, rows[:, :, None], columns[:, None, :]]
    return pixels.permute(0, 3, 1, 2)

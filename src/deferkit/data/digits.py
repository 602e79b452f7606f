"""The 1,797 handwritten digits that ship with scikit-learn (Alpaydin and Kaynak, 1998)."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from deferkit.core.cases import Cases, Dataset
from deferkit.data.source import DataSource
from deferkit.data.splitting import divided, numbered_ids


@dataclass(frozen=True, kw_only=True)
class Digits(DataSource):
    """The 1,797 handwritten digits that ship with scikit-learn, as 8×8 images.

    Args:
        validation_share: The fraction of the cases held out for making choices.
        test_share: The fraction held out for judging the result.
    """

    validation_share: float = 0.15
    test_share: float = 0.25

    def fingerprint(self) -> str:
        return _all_digits().fingerprint

    def load(self, seed: int) -> Dataset:
        classes = tuple("0123456789")
        return divided(_all_digits(), classes, self.validation_share, self.test_share, seed)


@cache
def _all_digits() -> Cases:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.round(digits.images[:, None] * 255 / 16).astype(np.uint8)
    return Cases(numbered_ids(len(images)), images, digits.target.astype(np.int64))

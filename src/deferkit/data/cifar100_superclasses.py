"""CIFAR-100 (Krizhevsky, 2009), labelled with its 20 superclasses."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deferkit.core.cases import Dataset
from deferkit.core.hashing import digest
from deferkit.data.cifar100 import CLASSES, SUPERCLASSES, Cifar100

_BY_NAME = {
    name: label for label, names in enumerate(SUPERCLASSES.values()) for name in names.split()
}
_SUPERCLASS_OF = np.array([_BY_NAME[name] for name in CLASSES], dtype=np.int64)


@dataclass(frozen=True, kw_only=True)
class Cifar100Superclasses(Cifar100):
    """The 20 superclasses are the labels, and the 100 fine classes are the hidden subclasses.

    The files, ids, splits and cached vectors are those of `Cifar100`.
    """

    def case_identity(self, seed: int) -> str:
        # A person who named an image's fine class was asked another question.
        return digest([super().case_identity(seed), "superclasses"])

    def load(self, seed: int) -> Dataset:
        fine = super().load(seed)
        subclasses: dict[str, int] = {}
        splits: dict[str, Any] = {}
        for name in ("train", "validation", "test"):
            cases = fine.split(name)
            subclasses.update(zip(cases.ids, cases.labels.tolist(), strict=True))
            splits[name] = replace(cases, labels=_SUPERCLASS_OF[cases.labels])
        return replace(fine, classes=tuple(SUPERCLASSES), subclasses=subclasses, **splits)

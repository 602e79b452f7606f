"""CIFAR-10 (Krizhevsky, 2009)."""

from dataclasses import dataclass
from typing import ClassVar

from deferkit.data.cifar import Cifar
from deferkit.data.cifar_files import CIFAR10, Edition

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


@dataclass(frozen=True, kw_only=True)
class Cifar10(Cifar):
    """The official test set is the test split. Ids are `train-N` and `test-N`, in file order."""

    edition: ClassVar[Edition] = CIFAR10
    classes: ClassVar[tuple[str, ...]] = CLASSES

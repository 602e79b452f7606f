"""`data=dataset`: the torch Datasets that a function of the user's returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from deferkit.core.cases import Dataset
from deferkit.core.errors import require
from deferkit.core.hashing import digest
from deferkit.core.instantiating import instantiate
from deferkit.data.source import DataSource

_SPLITS = ("train", "validation", "test")


@dataclass(frozen=True, kw_only=True)
class TorchDatasets(DataSource):
    """Map-style Datasets of (input, label) or (input, label, answer), read lazily.

    Args:
        factory: The dotted name of a function that returns (train, validation, test) or
            (train, test), or a dict with those keys.
        arguments: Passed to it.
        classes: Their number or their names. By default they run to the largest label.
        num_workers: Processes that read and transform the items.
        validation_share: Held out of the training set, if there is no validation set.
        version: Stands for the content in a run's identity, which spares reading it all to find
            that out. Change it whenever the data changes.

    Example:
        >>> TorchDatasets(factory="my_data.datasets", version="2026-03").fingerprint()
        '2026-03'
    """

    factory: str
    arguments: dict[str, Any] = field(default_factory=dict, hash=False)
    classes: int | tuple[str, ...] | None = None
    num_workers: int = 0
    validation_share: float = 0.1
    version: str | None = None

    def fingerprint(self) -> str:
        if self.version is not None:
            return self.version
        dataset = self.load(0)
        answers = [dataset.recorded[split] for split in _SPLITS]
        return digest([dataset.split(split).fingerprint for split in _SPLITS] + answers)

    def load(self, seed: int) -> Dataset:
        from deferkit.data.dataset_reading import dataset_from
        from deferkit.data.seeding import own_random_state, seed_globals

        # A factory that splits at random must give the same sets to every job and rank.
        with own_random_state():
            seed_globals(0)
            made = instantiate({"_target_": self.factory, **self.arguments}, "data.factory")
        if isinstance(made, tuple | list) and len(made) in (2, 3):
            made = dict(zip(_SPLITS[:: 4 - len(made)], made, strict=True))
        require(
            isinstance(made, Mapping) and {"train", "test"} <= made.keys() <= {*_SPLITS},
            f"{self.factory} must return the Datasets (train, validation, test) or (train, test).",
        )
        train, validation, test = map(made.get, _SPLITS)
        return dataset_from(
            train,
            validation,
            test,
            self.classes,
            workers=self.num_workers,
            validation_share=self.validation_share,
            seed=seed,
        )

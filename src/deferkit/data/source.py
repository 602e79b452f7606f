"""What every data set provides."""

from abc import abstractmethod
from dataclasses import dataclass

from deferkit.core.cases import Dataset
from deferkit.core.components import Component


@dataclass(frozen=True, kw_only=True)
class DataSource(Component):
    """A data set's settings. A field called `path` or `root` is left out of a run's identity.

    Example:
        >>> import numpy as np
        >>> from deferkit.core import Cases
        >>> from deferkit.data import divided
        >>> @dataclass(frozen=True, kw_only=True)
        ... class Parity(DataSource):
        ...     def fingerprint(self):
        ...         return "generated"
        ...
        ...     def load(self, seed):
        ...         numbers = np.arange(100)
        ...         cases = Cases(numbers.astype(str), np.float32(numbers[:, None]), numbers % 2)
        ...         return divided(cases, ("even", "odd"), 0.2, 0.2, seed)
        >>> len(Parity().load(seed=0).train)
        60
    """

    @abstractmethod
    def fingerprint(self) -> str:
        """A digest of the data's content. It is quick, and it checks that the files are there."""

    @abstractmethod
    def load(self, seed: int) -> Dataset:
        """Read the data and split it."""

    def case_identity(self, seed: int) -> str:
        """Stays the same for as long as an id means the same case. A person's answers go by it."""
        return self.fingerprint()

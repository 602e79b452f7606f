"""Which of a table's columns say what about a case, apart from its inputs."""

from collections.abc import Callable
from dataclasses import dataclass

Columns = str | tuple[str, ...] | None


@dataclass(frozen=True)
class Roles:
    """Columns under the file's own spelling, and the words that are no class."""

    label: str
    ids: tuple[str, ...]
    answers: tuple[str, ...]
    says_only_correct: bool
    reviewer: str | None
    pool: bool
    abstain: tuple[str, ...] | None
    pending: tuple[str, ...] | None
    label_case: str | None = None
    further_classes: Callable[[tuple[str, ...]], tuple[str, ...]] = lambda _: ()

    @property
    def is_vote(self) -> bool:
        """Whether a case's label is the majority of its answers."""
        return self.label in self.answers


def as_names(columns: Columns) -> tuple[str, ...]:
    """A setting of no column, one or several, as a tuple."""
    return (columns,) if isinstance(columns, str) else tuple(columns or ())

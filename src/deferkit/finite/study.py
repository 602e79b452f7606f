"""What a study is, what it finds, and the folder that holds its table, figure and record."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from deferkit.core.components import describe
from deferkit.core.errors import require
from deferkit.core.files import atomic_path, write_json
from deferkit.core.version import __version__
from deferkit.sheets.writing import write_csv

STUDY_FORMAT = 1
STUDY_FILE = "study.json"


@dataclass(frozen=True)
class Findings:
    """One table, and what is said about it.

    `name` is the stem of the CSV and the figure. `headline` holds the few rows that are printed,
    and `summary` the single numbers.
    """

    name: str
    rows: Sequence[Mapping[str, Any]]
    headline: Sequence[Mapping[str, Any]]
    summary: Mapping[str, float] = field(default_factory=dict)
    warnings: Sequence[str] = ()

    @property
    def header(self) -> list[str]:
        return list(self.rows[0])

    def column(self, name: str, **where: Any) -> np.ndarray:
        """A column's values, in the rows that have the given values."""
        return np.array([row[name] for row in self.rows if where.items() <= row.items()])


@dataclass(frozen=True, kw_only=True)
class Study(ABC):
    """Subclasses are frozen dataclasses, whose fields are top-level keys of `deferkit exact`.

    They check their fields in `__post_init__`, so that a sweep fails before any job starts.
    """

    seed: int

    @abstractmethod
    def run(self) -> Findings:
        """Equal fields give equal findings. Nothing is written or printed."""

    @abstractmethod
    def draw(self, findings: Findings, figure: Figure) -> None:
        """Draw the findings on an empty figure."""


def store(study: Study, findings: Findings, folder: Path) -> list[Path]:
    """Write the three files, and return their paths."""
    table, picture = folder / f"{findings.name}.csv", folder / f"{findings.name}.png"
    record = folder / STUDY_FILE
    # The record goes first and comes back last, so it never describes another run's files.
    record.unlink(missing_ok=True)
    header = findings.header
    write_csv(table, header, ([row[name] for name in header] for row in findings.rows))
    # Without pyplot, no display is needed.
    figure = Figure(figsize=(6.4, 3.8), dpi=100, layout="constrained")
    study.draw(findings, figure)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    with atomic_path(picture) as scratch:
        figure.savefig(scratch)
    write_json(
        record,
        {
            "format": STUDY_FORMAT,
            "config": describe(study),
            "versions": {"deferkit": __version__, "numpy": np.__version__},
            "files": [table.name, picture.name],
            "summary": dict(findings.summary),
            "warnings": list(findings.warnings),
        },
    )
    return [table, picture, record]


def require_range(key: str, value: float, low: float, high: float | None = None) -> None:
    allowed = f"at least {low}" if high is None else f"from {low} to {high}"
    require(
        low <= value and (high is None or value <= high),
        f"{key} is {value}, but it must be {allowed}.",
    )


def require_fraction(key: str, value: float) -> None:
    require(0 < value < 1, f"{key} is {value}, but it must lie strictly between 0 and 1.")


def require_distinct(key: str, values: Sequence[object], example: str) -> None:
    require(
        0 < len(values) == len(set(values)),
        f"{key} must list one or more different values, as in {key}=[{example}].",
    )

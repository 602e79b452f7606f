"""What a figure shows, apart from how it is laid out or drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from deferkit.report.settings import Settings, columns, telling_keys, without
from deferkit.report.summary import Summary

Points = list[tuple[Any, Summary]]

# The key that a training curve has beside its run's settings.
STAGE = "stage"


@dataclass(frozen=True)
class Line:
    """`points` are (x, y). A single point whose x is None is a flat line across the axis."""

    settings: Settings
    points: Points
    marked: tuple[float, float] | None = None

    @property
    def is_flat(self) -> bool:
        return self.points[0][0] is None


@dataclass(frozen=True)
class Axis:
    """`column` names the values in the CSV file. A `share` runs from 0 to 1, and is drawn in %."""

    column: str
    label: str
    scale: Literal["share", "number", "count", "size", "category"] = "share"

    @property
    def factor(self) -> int:
        return 100 if self.scale == "share" else 1


TEAM_ACCURACY = Axis("system_accuracy", "Team accuracy (%)")
COVERAGE = Axis("coverage", "Coverage (%)")


@dataclass(frozen=True)
class Chart:
    """A panel is worth drawing only if one of its lines has `least_points` points."""

    name: str
    title: str
    caption: str
    x: Axis
    y: Axis
    lines: Sequence[Line]
    guide: Literal["zero", "diagonal"] | None = None
    least_points: int = 1

    @property
    def is_by_stage(self) -> bool:
        return any(STAGE in line.settings for line in self.lines)

    def leading_lines(self) -> list[Line]:
        return [line for line in self.lines if len(line.points) >= self.least_points]

    def data(self) -> list[dict[str, Any]]:
        keys = telling_keys([without(line.settings, STAGE) for line in self.lines])
        keys += [STAGE] if self.is_by_stage else []
        return [
            {**columns(line.settings, keys), self.x.column: x, **y.columns(self.y.column)}
            for line in self.lines
            for x, y in line.points
        ]

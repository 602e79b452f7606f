"""The epochs that runs really trained, which can be fewer than their `epochs` setting."""

from collections import defaultdict
from collections.abc import Sequence

from deferkit.core.records import StageRow
from deferkit.report.finding import Run
from deferkit.report.wording import NO_VALUE, printable

_MOST_STAGES = 3


def stopped_early(run: Run) -> bool:
    return any(map(_is_short, _stages(run)))


def epochs_text(runs: Sequence[Run]) -> str:
    """Each stage that stopped early in any of the runs, such as "classifier 12–37 of 100"."""
    alike = defaultdict(list)
    for stage in (stage for run in runs for stage in _stages(run)):
        alike[stage["name"], stage["planned_epochs"]].append(stage)
    phrases = []
    for (name, planned), stages in alike.items():
        if any(map(_is_short, stages)):
            counts = [stage["epochs"] for stage in stages]
            span = "–".join(map(str, sorted({min(counts), max(counts)})))
            phrases.append(f"{printable(name)} {span} of {planned}")
    if len(phrases) > _MOST_STAGES:
        phrases[_MOST_STAGES:] = [f"and {len(phrases) - _MOST_STAGES} more"]
    return ", ".join(phrases) or ("as planned" if alike else NO_VALUE)


def epochs_data(run: Run) -> dict[str, int | None]:
    """Sums over the run's stages."""
    stages = _stages(run)
    return {
        "epochs_trained": sum(stage["epochs"] for stage in stages) if stages else None,
        "epochs_planned": sum(stage["planned_epochs"] for stage in stages) if stages else None,
    }


def _stages(run: Run) -> list[StageRow]:
    return [stage for stage in run.record["stages"] if None not in stage.values()]


def _is_short(stage: StageRow) -> bool:
    return stage["epochs"] < stage["planned_epochs"]

"""The leaderboard of scripts/reproduce: its rows from runs, and its tables from those rows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from deferkit.metrics.breakdowns import curve_area, curve_arrays
from deferkit.report.runs import Run
from scripts.reproduce_figures import margin_of, markdown

KEYS = ["data", "answers", "entry", "seed"]
TITLES = {
    "fashion_mnist": "Fashion-MNIST",
    "hatespeech": "Hate speech",
    "cifar10h": "CIFAR-10H",
    "half_spaces": "Half-spaces",
}
THRESHOLD, ALONE = "Corrected threshold", ("Model alone", "Expert alone")
# Team accuracy on hate speech at 70% coverage, in Palomba et al.'s repository andrepugni/PODS.
PUBLISHED = {
    "`joint`, `realizable`": 93.0,
    "`selective`": 92.8,
    "`joint`, `asymmetric`": 92.2,
    "`staged`": 92.1,
    "`joint`, `one_vs_all`": 91.8,
    "`joint`, `cross_entropy`": 91.2,
    "`triage`": 82.7,
}


def table_of(runs: list[Run]) -> pd.DataFrame:
    return pd.DataFrame(row for run in runs for row in _rows(run))


def _rows(run: Run) -> Iterator[dict[str, object]]:
    record, config = run.record, run.record["config"]
    loss = (config["loss"] or {}).get("name") or config["method"].get("loss")
    name = ", ".join(f"`{part}`" for part in (config["method"]["name"], loss) if part)
    entries = [(name, record["test"]["system_accuracy"], record["coverage_curve"])]
    if baselines := record["baselines"]:
        threshold = baselines["corrected_threshold"]["system_accuracy"]
        entries.append((THRESHOLD, threshold, record["threshold_curve"]))
        entries.append((ALONE[0], baselines["model_alone"]["system_accuracy"], None))
        entries.append((ALONE[1], record["test"]["expert_accuracy"], None))
    for entry, accuracy, curve in entries:
        yield {
            "data": "cifar10h" if config["data"]["name"] == "cifar10" else config["data"]["name"],
            "answers": str(config["label_budget"] or "all"),
            "entry": entry,
            "seed": run.seed,
            "system_accuracy": accuracy,
            "curve_area": curve and curve_area(curve),
            "accuracy_at_70": curve and np.interp(0.7, *curve_arrays(curve)),
        }


def _by_seed(rows: pd.DataFrame, metric: str) -> pd.DataFrame:
    return 100 * rows.pivot(index="seed", columns="entry", values=metric).astype(float)


def _column(rows: pd.DataFrame, metric: str) -> dict[str, str]:
    """An entry is bold if its lead over the threshold, paired by seed, is clearly above zero."""
    scores, cells = _by_seed(rows, metric), {}
    for entry, values in scores.dropna(axis=1, how="all").items():
        text = f"{values.mean():.1f}"
        if metric == "system_accuracy" and values.count() > 1:
            text += f" ± {values.std():.1f}"
        lead = values - scores.get(THRESHOLD, np.nan)
        cells[entry] = f"**{text}**" if lead.mean() > margin_of(lead) else text
    return cells


def _board(rows: pd.DataFrame, answers: str) -> str:
    header, columns = [f"With {answers} answers"], []
    for data, title in TITLES.items():
        if len(own := rows[rows["data"] == data]):
            header += [title, "Area"]
            columns += [_column(own, "system_accuracy"), _column(own, "curve_area")]
    baselines = [entry for entry in (THRESHOLD, *ALONE) if entry in {*rows["entry"]}]
    entries = [*sorted({*rows["entry"]} - {*baselines}), *baselines]
    return markdown(header, ([e, *(column.get(e, "") for column in columns)] for e in entries))


def _beside_published(rows: pd.DataFrame) -> str:
    ours = _by_seed(rows, "accuracy_at_70").reindex(columns=[*PUBLISHED])
    means, spreads = ours.mean(), ours.std()
    ranks = means.rank(ascending=False, method="min")
    return markdown(
        ["At 70% coverage", "Published", "Rank", "deferkit", "Rank"],
        (
            [e, f"{theirs}", f"{rank}", f"{means[e]:.1f} ± {spreads[e]:.1f}", f"{ranks[e]:.0f}"]
            for rank, (e, theirs) in enumerate(PUBLISHED.items(), 1)
        ),
    )


def tables(rows: pd.DataFrame) -> dict[str, str]:
    rows = rows.astype({"answers": str})
    boards = [_board(own, answers) for answers, own in rows.groupby("answers")]
    hate = rows[(rows["data"] == "hatespeech") & (rows["answers"] == "all")]
    published = {"published": _beside_published(hate)} if len(hate) else {}
    return {"leaderboard": "\n\n".join(reversed(boards)), **published}

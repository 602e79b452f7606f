"""The α sweep of scripts/reproduce: its rows from runs, and its table and plot from those rows."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from deferkit.report.runs import Run
from scripts.reproduce_figures import margin_of, markdown, plot, summary

KEYS = ["data", "model", "alpha", "seed"]
METRICS = {
    "system_accuracy": "Team accuracy",
    "coverage": "Coverage",
    "kept_accuracy": "Accuracy on kept cases",
}


def table_of(runs: list[Run]) -> pd.DataFrame:
    return pd.DataFrame(
        {key: run.settings[key] for key in KEYS[:-1]}
        | {"seed": run.seed}
        | {name: run.record["test"][name] for name in METRICS}
        for run in runs
    )


def _by_model(rows: pd.DataFrame, metric: str) -> dict[str, pd.DataFrame]:
    return {
        model: 100 * own.pivot(index="seed", columns="alpha", values=metric).astype(float)
        for model, own in rows.groupby("model")
    }


def tables(rows: pd.DataFrame) -> dict[str, str]:
    found = []
    for model, accuracy in _by_model(rows, "system_accuracy").items():
        lines = [
            [title, *(summary(values) for _, values in _by_model(rows, metric)[model].items())]
            for metric, title in METRICS.items()
        ]
        *lower, last = accuracy.columns
        leads = [accuracy[alpha] - accuracy[last] for alpha in lower]
        spans = [(lead.mean(), margin_of(lead)) for lead in leads]
        cells = [f"{mean:+.2f} ({mean - by:+.2f} to {mean + by:+.2f})" for mean, by in spans]
        lines.append([f"Team's lead over α = {last:g} (95% interval)", *cells, ""])
        found.append(markdown([f"`{model}`", *(f"α = {alpha:g}" for alpha in accuracy)], lines))
    return {"alpha": "\n\n".join(found)}


def draw(rows: pd.DataFrame, folder: Path) -> None:
    figure = Figure((10.4, 4), dpi=130, layout="constrained")
    for axes, metric in zip(figure.subplots(1, 2), METRICS, strict=False):
        axes.set(xlabel="α", ylabel=f"{METRICS[metric]} (%)", xticks=sorted({*rows["alpha"]}))
        plot(axes, _by_model(rows, metric))
    figure.savefig(folder / "alpha.png")

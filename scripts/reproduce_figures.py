"""The paper's figures in scripts/reproduce: their rows from runs, and plots and tables from those.

Each quantity is a frame of percentages or points, with a row for each seed and a column for each
classifier size or label fraction. Subtracting two of them pairs the runs by seed.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from scipy import stats

from deferkit.report.runs import Run

KEYS = ["data", "method", "parameters", "label_fraction", "seed"]
TITLES = {"fashion_mnist": "Fashion-MNIST", "cifar10": "CIFAR-10", "digits": "Digits"}
GAP = "Joint − staged"
CALIBRATED = "Joint − staged with a temperature"
ORACLE = "Joint − staged, both with a perfect rejector"
ALONE = "Staged's classifier alone"
SEMI = "Semi-supervised"
PRETRAINED = "Semi-supervised, authors' pretraining"
METHODS = {
    "Joint": "joint",
    "Staged": "staged",
    SEMI: "semi_supervised",
    PRETRAINED: "semi_supervised_pretrained",
}
COLUMNS = ("system_accuracy", "classifier_accuracy", "oracle_accuracy", "coverage")
Frames = dict[str, pd.DataFrame]


def table_of(runs: list[Run]) -> pd.DataFrame:
    table = pd.DataFrame(map(_row, runs))
    # Only the two pretrainings are compared on validation.
    semi = table[table["method"].str.startswith("semi_supervised")]
    compared = semi.index[semi.duplicated(["data", "label_fraction", "seed"], keep=False)]
    scores = {row: validation_accuracy(runs[row]) for row in compared}
    return table.assign(validation_accuracy=pd.Series(scores, dtype=float))


def _row(run: Run) -> dict[str, object]:
    settings, method = run.settings, run.settings["method"]
    if settings.get("method.calibrate"):
        method += "_calibrated"
    if settings.get("method.pretrain_rejector"):
        method += "_pretrained"
    model = settings["model"]
    return {
        "data": "cifar10" if settings["data"] == "image_folder" else settings["data"],
        "method": method,
        "model": f"{model}-{settings['model.width']}" if "model.width" in settings else model,
        "parameters": run.record["parameters"]["classifier"],
        "label_fraction": settings["label_fraction"],
        "seed": run.seed,
        **{name: run.record["test"][name] for name in COLUMNS},
    }


def validation_accuracy(run: Run) -> float:
    """With the simulated expert's answer to every validation case; the run itself saw only some."""
    from deferkit.core.components import build
    from deferkit.experts import Expert
    from deferkit.runs.finished import FinishedRun

    finished = FinishedRun(run.folder)
    dataset, policy = finished.dataset(), finished.policy
    expert = build(finished.record["config"]["expert"], Expert, "expert", may_import=False)
    answers = expert.answers(dataset, "validation", run.seed)[:, 0]
    output = policy.predict(dataset.validation)
    decisions = np.where(policy.rule.route(output.gain) >= 0, answers, output.prediction)
    return np.mean(decisions == dataset.validation.labels)


def by_seed(
    runs: pd.DataFrame, method: str, along: str, metric: str = "system_accuracy"
) -> pd.DataFrame:
    own = runs[runs["method"] == method].pivot(index="seed", columns=along, values=metric)
    return 100 * own.reindex(columns=sorted(set(runs[along]))).astype(float)


def figure2(runs: pd.DataFrame) -> Iterator[tuple[str, Frames]]:
    for data, title in TITLES.items():
        own = runs[(runs["data"] == data) & (runs["label_fraction"] == 1)]
        joint, staged = (by_seed(own, method, "parameters") for method in ("joint", "staged"))
        best = [by_seed(own, m, "parameters", "oracle_accuracy") for m in ("joint", "staged")]
        frames = {
            ALONE: by_seed(own, "staged", "parameters", "classifier_accuracy"),
            "Joint": joint,
            "Staged": staged,
            GAP: joint - staged,
            CALIBRATED: joint - by_seed(own, "staged_calibrated", "parameters"),
            ORACLE: best[0] - best[1],
        }
        if (frames[GAP].count() > 0).sum() > 1:
            yield title, frames


def figure3(runs: pd.DataFrame) -> Iterator[tuple[str, Frames]]:
    for (data, size), own in runs.groupby(["data", "parameters"]):
        if own["label_fraction"].nunique() == 1:
            continue
        frames = {name: by_seed(own, method, "label_fraction") for name, method in METHODS.items()}
        for first, second in (("Staged", "Joint"), (SEMI, "Joint"), ("Staged", SEMI)):
            frames[f"{first} − {second.lower()}"] = frames[first] - frames[second]
        fresh, theirs = (
            by_seed(own, METHODS[name], "label_fraction", "validation_accuracy")
            for name in (SEMI, PRETRAINED)
        )
        frames["Authors' pretraining − fresh rejector, on validation"] = theirs - fresh
        yield f"{TITLES[data]}, {size:,} parameters", frames


def slopes(frame: pd.DataFrame) -> pd.Series:
    """Points for each tenfold increase in parameters, for each seed that has every size."""
    whole = frame.dropna()
    if whole.empty or len(whole.columns) < 2:
        return pd.Series(dtype=float)
    return pd.Series(np.polyfit(np.log10(whole.columns.to_numpy(float)), whole.T, 1)[0])


def verdict(estimate: float, margin: float, sign: int) -> str:
    if np.isnan(margin):
        return "Too few seeds"
    if abs(estimate) <= margin:
        return "Inconclusive"
    return "Holds" if estimate * sign > 0 else "Contradicted"


def _interval(estimate: float, margin: float, sign: int) -> list[str]:
    span = "none" if np.isnan(margin) else f"{estimate - margin:+.2f} to {estimate + margin:+.2f}"
    return [f"{estimate:+.2f}", span, verdict(estimate, margin, sign)]


def margin_of(values: pd.Series) -> float:
    """Half the width of the mean's 95% interval."""
    return stats.t.ppf(0.975, values.count() - 1) * values.sem()


def judged(values: pd.Series, sign: int) -> list[str]:
    """The number of seeds, the mean, its 95% interval, and whether it has the claimed sign."""
    values = values.dropna()
    if values.empty:
        return ["0", "–", "–", "Not run"]
    return [str(len(values)), *_interval(values.mean(), margin_of(values), sign)]


def claims(runs: pd.DataFrame) -> Iterator[list[str]]:
    for title, frames in figure2(runs):
        # In an unfinished study, a size that has one seed would leave no interval.
        seeds = frames[GAP].count()
        sizes = seeds.index[seeds >= min(2, seeds.max())]
        where = f"{title}, slope from {sizes[0]:,} to {sizes[-1]:,} parameters"
        for claim, name, sign in (
            ("**Figure 2:** the gap falls as the classifier grows", GAP, -1),
            ("It also falls against staged with a temperature", CALIBRATED, -1),
            ("It falls under a perfect rejector (Theorem 1)", ORACLE, -1),
            ("The classifier alone improves as it grows", ALONE, 1),
        ):
            yield [claim, where, *judged(slopes(frames[name][sizes]), sign)]
    for title, frames in figure3(runs):
        least = frames["Joint"].columns[0]
        where = f"{title.partition(',')[0]}, {100 * least:g}% answered"
        for claim, name in (
            ("**Figure 3:** with few answers, staged beats joint", "Staged − joint"),
            ("Semi-supervised beats joint there", f"{SEMI} − joint"),
            ("Staged still beats semi-supervised there", "Staged − semi-supervised"),
        ):
            yield [claim, where, *judged(frames[name][least], 1)]


def figure4_claims(curves: pd.DataFrame, budget: int = 10) -> Iterator[list[str]]:
    errors = 100 * curves[curves["budget"] == budget].set_index("learner").drop(columns="budget")
    for rival in ("staged", "joint"):
        mean, error = (errors.loc[["dod", rival], name] for name in ("mean_error", "std_error"))
        # The sum bounds the difference's standard error, however the trials are correlated.
        found = _interval(mean["dod"] - mean[rival], 1.96 * error.sum(), -1)
        claim = f"**Figure 4:** DoD errs less than {rival}"
        yield [claim, f"The interval, {budget} answers", "–", *found]


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return "\n".join([head, "|---" * len(header) + "|", *body])


def summary(values: pd.Series) -> str:
    if not values.count():
        return "–"
    spread = f" ± {values.std():.1f}" if values.count() > 1 else ""
    return f"{values.mean():z.1f}{spread} ({values.count()})"


def _table(title: str, frames: Frames, columns: Sequence[str]) -> str:
    rows = ([name, *(summary(frame[x]) for x in frame)] for name, frame in frames.items())
    return markdown([title, *columns], rows)


def claims_table(runs: pd.DataFrame, curves: pd.DataFrame) -> str:
    header = ["Claim", "Study", "Seeds", "Points", "95% interval", "Finding"]
    return markdown(header, [*claims(runs), *figure4_claims(curves)])


def tables(runs: pd.DataFrame) -> dict[str, str]:
    names = dict(zip(runs["parameters"], runs["model"], strict=True))
    sizes = [_table(t, f, [f"`{names[n]}`, {n:,}" for n in f[GAP]]) for t, f in figure2(runs)]
    fractions = [_table(t, f, [f"{100 * x:g}%" for x in f["Joint"]]) for t, f in figure3(runs)]
    return {"figure2": "\n\n".join(sizes), "figure3": "\n\n".join(fractions)}


def draw(runs: pd.DataFrame, folder: Path) -> None:
    for name, studies, lines, x, y in (
        ("figure2", figure2, (GAP, CALIBRATED, ORACLE), "Classifier parameters", "Gap (points)"),
        ("figure3", figure3, METHODS, "Fraction answered by the expert", "Team accuracy (%)"),
    ):
        panels = list(studies(runs))
        figure = Figure((2 + 4.2 * max(len(panels), 1), 4), dpi=130, layout="constrained")
        for position, (title, frames) in enumerate(panels, 1):
            axes = figure.add_subplot(1, len(panels), position, xscale="log", ylabel=y)
            axes.set(title=title, xlabel=f"{x} (log scale)")
            plot(axes, {line: frames[line] for line in lines})
            if name == "figure2":
                axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
                axes.axhline(0, color="#8a939e", linewidth=1, zorder=1)
        figure.savefig(folder / f"{name}.png")


def plot(axes: Axes, frames: Frames) -> None:
    looks = zip(("#0072b2", "#d55e00", "#009e73", "#cc79a7"), "os^v", strict=True)
    for (name, frame), (colour, marker) in zip(frames.items(), looks, strict=False):
        seeds = frame.count()[frame.count() > 0]
        if seeds.empty:
            continue
        counts = " to ".join(map(str, sorted({seeds.min(), seeds.max()})))
        label = f"{name} ({counts} {'seed' if seeds.max() == 1 else 'seeds'})"
        style = {"color": colour, "marker": marker, "markersize": 4.5, "capsize": 3}
        if name in (CALIBRATED, PRETRAINED):
            style |= {"linestyle": "--", "markerfacecolor": "white", "zorder": 1.9}
        own = frame[seeds.index]
        axes.errorbar(own.columns, own.mean(), own.std().fillna(0), label=label, **style)
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8ebef")
    axes.legend(fontsize=8)

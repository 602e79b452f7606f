"""The part of benchmark.py that times what people wait for around training."""

import itertools
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import NamedTuple

import numpy as np
import pandas as pd

from scripts.benchmark_turns import steady

DEFERKIT = [sys.executable, "-m", "deferkit"]
ROWS = 30_000
TABLES = {"few.csv": 100, "usual.csv": ROWS, "large.csv": 10 * ROWS}
EMBEDDED_ROWS, COLUMNS, BUDGET = 7_000, 512, 320
FIT = "--label outcome --expert reviewer --id case"
# What a team would write without deferkit.
PLAIN_SCRIPT = """
import numpy as np, pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split
table = pd.read_csv("usual.csv", dtype={"kind": "category"}).drop(columns="case")
train, held = train_test_split(table, test_size=0.4, random_state=0)
inputs = [name for name in table if name not in ("outcome", "reviewer")]
model = HistGradientBoostingClassifier().fit(train[inputs], train["outcome"])
sure, own = model.predict_proba(held[inputs]).max(1), model.predict(held[inputs])
score = lambda bar: (np.where(sure < bar, held["reviewer"], own) == held["outcome"]).mean()
print(max(np.linspace(0.5, 1, 51), key=score))
"""
# A process's peak memory starts at its parent's, so a small go-between starts each command.
STOPWATCH = """
import resource, subprocess, sys, time
started = time.perf_counter()
ending = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
seconds = time.perf_counter() - started
print(ending, seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""

# A row without its name.
Figures = tuple[list[float], str, str]


class Row(NamedTuple):
    """`turns` holds a figure for each turn, in `unit`."""

    work: str
    turns: list[float]
    unit: str
    detail: str = ""

    def __str__(self) -> str:
        spread = f" ({min(self.turns):.2f} to {max(self.turns):.2f})" if len(self.turns) > 1 else ""
        middle = f"{statistics.median(self.turns):.2f}{self.unit}{spread}"
        return f"{self.work}: {middle}" + (f"; {self.detail}" if self.detail else "")


def table(count: int) -> pd.DataFrame:
    generator = np.random.default_rng(0)
    x, kind = generator.normal(size=(count, 12)).round(3), generator.integers(8, size=count)
    y = x[:, 0] * x[:, 1] + x[:, 2] + kind % 2 + generator.logistic(size=count) / 2 > 0.5
    right = generator.random(count) < np.where(x[:, 3] > 0, 0.95, 0.7)
    frame = pd.DataFrame(x).add_prefix("x").assign(kind=np.char.add("k", kind.astype(str)))
    return frame.assign(case=range(count), outcome=y * 1, reviewer=(y == right) * 1)


def cost(folder: Path, *command: str, status: int = 0) -> tuple[float, float]:
    """The seconds and peak gigabytes of one process."""
    printed = subprocess.check_output([sys.executable, "-c", STOPWATCH, *command], cwd=folder)
    ending, seconds, peak = map(float, printed.split())
    if ending != status:
        raise OSError(f"{' '.join(command)} failed.")
    return seconds, peak / (1e9 if sys.platform == "darwin" else 1e6)


def rows(cifar: Path, repeats: int, only: str = "") -> Iterator[Row]:
    """Those whose name has the text `only`."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def ours(words: str, *more: str, status: int = 0) -> Callable[[], tuple[float, float]]:
            def command() -> tuple[float, float]:
                for name, count in TABLES.items():
                    if name in words and not (folder / name).exists():
                        table(count).to_csv(folder / name, index=False)
                if words.startswith(("predict", "evaluate")):
                    router()
                return cost(folder, *DEFERKIT, *words.split(), *more, status=status)

            return command

        def python(code: str) -> Callable[[], tuple[float, float]]:
            return lambda: cost(folder, sys.executable, "-c", code)

        def router() -> Path:
            if not (folder / "router").exists():
                fit()
            return folder / "router"

        def ratio(first: Callable, second: Callable) -> Figures:
            peaks = []

            def pair() -> tuple[float, float]:
                seconds, memory = first()
                peaks.append(memory)
                return seconds, second()[0]

            turns = steady(pair, repeats)
            seconds, other = np.median(turns, axis=0)
            return _ratios(turns, f"{seconds:.1f} s and {max(peaks):.2f} GB, against {other:.1f} s")

        def alone(command: Callable, times: int = repeats) -> Figures:
            seconds, memory = zip(*(command() for _ in range(times)), strict=True)
            return list(seconds), " s", f"{max(memory):.2f} GB"

        fit = ours(f"fit usual.csv {FIT} -o router force=true")
        predict = ours("predict router few.csv -o routes.csv")
        needs = python("import pandas, pyarrow.compute, scipy.special")
        smallest = "train method=selective epochs=1 force=true"
        sweep = ours(f"{smallest} -m seed=0,1,2,3")
        joint = "train data=cifar10 data.train_cases=10000 model=cnn-4 rejector=cnn-6 epochs=6"
        same = "force=true", "baselines=false", "alpha=1", f"data.root={cifar}"
        live = ours(f"{joint} active=dod", *same)
        large = (
            f"fit large.csv {FIT} -o larger",
            "predict router large.csv -o routes.csv",
            "evaluate router large.csv",
        )
        asking = (
            f"Deferrer(label_budget={BUDGET}) with a function, on {EMBEDDED_ROWS:,} rows of "
            f"{COLUMNS} embedding columns, against the fit with {BUDGET} given answers"
        )
        measures = {
            f"fit on {ROWS:,} rows, against a plain script": partial(
                ratio, fit, python(PLAIN_SCRIPT)
            ),
            "predict on 100 rows, against importing pandas, Arrow and SciPy": partial(
                ratio, predict, needs
            ),
            "--help": partial(alone, ours("--help")),
            "a misspelt key": partial(alone, ours("train epocs=1", status=2)),
            "a sweep of four tiny runs, against one": partial(ratio, sweep, ours(smallest)),
            "live DoD, against no queries": partial(ratio, live, ours(joint, *same)),
            **{
                f"{words.split()[0]} on {10 * ROWS:,} rows": partial(alone, ours(words), 1)
                for words in large
            },
            "one case through a loaded router, against its model alone": lambda: one_case(
                router(), repeats
            ),
            asking: partial(asked_against_given, folder, repeats),
        }
        for work, measure in measures.items():
            if only in work:
                yield Row(work, *measure())


def one_case(folder: Path, repeats: int) -> Figures:
    from deferkit import Deferrer

    router, case = Deferrer.load(folder), table(1)
    inputs, model = router.transform_inputs(case), router.policy_.classifier
    calls = partial(router.should_defer, case), partial(model.outputs, inputs)

    def pair() -> tuple[float, float]:
        """Milliseconds for one call."""
        return np.sum([[timeit(call, number=50) for call in calls] for _ in range(20)], axis=0)

    turns = steady(pair, repeats)
    return _ratios(turns, "{:.2f} ms against {:.2f} ms".format(*np.median(turns, axis=0)))


def _ratios(turns: np.ndarray, detail: str) -> Figures:
    return (turns[:, 0] / turns[:, 1]).tolist(), "×", detail


def embeddings() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Inputs, labels and answers: 20 classes of five clusters each, of which 60 are known."""
    generator = np.random.default_rng(0)
    cluster = generator.integers(100, size=EMBEDDED_ROWS)
    centres = 0.25 * generator.normal(size=(100, COLUMNS))
    X = centres[cluster] + generator.normal(size=(EMBEDDED_ROWS, COLUMNS))
    y = cluster % 20
    is_known = generator.permutation(100)[cluster] < 60
    return X, y, np.where(is_known, y, generator.integers(20, size=EMBEDDED_ROWS))


def asked_against_given(folder: Path, repeats: int) -> Figures:
    """Only the fits are timed, since starting Python would bring the ratio nearer to 1."""
    from deferkit import Deferrer

    X, y, answers = embeddings()
    given = np.where(np.arange(len(y)) < BUDGET, answers, np.nan)
    # The first fit of a process imports Lightning.
    Deferrer(epochs=1).fit(X, y, given)
    stores = (folder / f"answers-{turn}.json" for turn in itertools.count())
    asking = None

    def pair() -> tuple[float, float]:
        nonlocal asking
        asking = Deferrer(label_budget=BUDGET, answers_file=next(stores))
        asked = timeit(partial(asking.fit, X, y, answers.__getitem__), number=1)
        return asked, timeit(partial(Deferrer().fit, X, y, given), number=1)

    turns = steady(pair, repeats)
    seconds, other = np.median(turns, axis=0)
    detail = f"{seconds:.1f} s for {len(asking.answers_)} answers, against {other:.1f} s"
    return _ratios(turns, detail)

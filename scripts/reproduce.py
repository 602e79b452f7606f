"""Runs the leaderboard, the α sweep and the studies behind Figures 2, 3 and 4 of Charusaie et al.

It writes the figures, a CSV file of each study's runs, and the tables (results.md), which include a
check of the paper's claims. If it is stopped, the same command resumes it.
"""

import argparse
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from deferkit.cli.main import exit_status
from deferkit.cli.main import main as deferkit
from deferkit.core.errors import require
from deferkit.core.files import write_text
from deferkit.report.finding import find_runs
from deferkit.report.runs import Run
from deferkit.report.settings import determines, family

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from scripts import reproduce_alpha as alpha  # noqa: E402
from scripts import reproduce_figures as figures  # noqa: E402
from scripts import reproduce_leaderboard as leaderboard  # noqa: E402

# The sweeps of one experiment. The second reuses the stages that the first has trained.
FIGURE_2 = "method=joint,staged", "method=staged method.calibrate=true"
FIGURE_3 = "method=joint,staged", "method=semi_supervised method.pretrain_rejector=false,true"
STRONG_REJECTOR = "rejector=module rejector._target_=scripts.frozen_rejector.FrozenRejector"
# Each size's experiments with their sweeps, and its cost from the start.
SIZES = {
    "small": (
        {"figure2_digits": FIGURE_2, "figure3_digits": FIGURE_3},
        "about 3 minutes on one CPU core",
    ),
    "cpu": (
        {
            "leaderboard": [f"data={name}" for name in leaderboard.TITLES],
            "alpha_fashion": ["data=fashion_mnist"],
            "figure2_fashion": FIGURE_2,
            "figure3_fashion": FIGURE_3,
            "figure2_cifar": [f"{sweep} {STRONG_REJECTOR}" for sweep in FIGURE_2],
        },
        "about 5 hours on one CPU core with bfloat16",
    ),
    "paper": (
        {"capacity_full": FIGURE_2, "label_fraction_full": FIGURE_3},
        "about 10 million gradient steps, which is 14 hours if a GPU takes 200 a second",
    ),
}
# Each study by the name of its CSV file, with the families of keys that it sweeps.
STUDIES = {
    "runs": (figures, ["method", "model", "labels"]),
    "leaderboard": (leaderboard, ["method", "loss", "labels", "epochs", "baselines"]),
    "alpha": (alpha, ["model", "alpha"]),
}
# These experiments' runs have a folder of their own. The figures' runs share their stages.
APART = {"leaderboard": "leaderboard", "alpha_fashion": "alpha"}


def call(*arguments: object) -> None:
    if status := deferkit([*map(str, arguments)]):
        sys.exit(status)


def sweeps(options: argparse.Namespace) -> Iterator[list[str]]:
    """The arguments of each `deferkit train`."""
    for experiment in options.only:
        folder = options.output / "runs" / (experiment if experiment in APART else "")
        for sweep in SIZES[options.size][0][experiment]:
            keys = [f"experiment={experiment}", f"output_dir='{folder}'", *sweep.split()]
            yield [*keys, *_data_keys(f"{experiment} {sweep}", options), *options.overrides]


def _data_keys(sweep: str, options: argparse.Namespace) -> list[str]:
    if "digits" in sweep or "half_spaces" in sweep:
        return []
    if "figure2_cifar" in sweep and options.cifar_images:
        table = list_images(options.cifar_images, options.output / "cifar10.csv")
        columns = [f"data.path='{table}'", "data.label=label", "data.split=split"]
        return ["data=image_folder", *columns, "expert=class_subset"]
    roots = {"fashion": options.fashion, "hatespeech": options.hatespeech}
    return [f"data.root='{next((roots[name] for name in roots if name in sweep), options.cifar)}'"]


def list_images(folder: Path, table: Path) -> Path:
    """Writes the table that `data=image_folder` reads. Every tenth training image validates."""
    rows = [
        (
            path.resolve(),
            label.name,
            "validation" if split == "train" and place % 10 == 9 else split,
        )
        for split in ("train", "test")
        for label in sorted((folder / split).glob("*"))
        for place, path in enumerate(sorted(label.glob("*.png")))
    ]
    require(rows, f"{folder} has no files such as train/CLASS/NAME.png. Check --cifar-images.")
    write_text(table, pd.DataFrame(rows, columns=["image", "label", "split"]).to_csv(index=False))
    return table


def run_tables(folder: Path) -> dict[str, pd.DataFrame]:
    """For each study with a finished run, its rows."""
    runs, _ = find_runs([folder])
    require(runs, f"No run under {folder} has finished.")
    by_study: dict[str, list[Run]] = {}
    for run in runs:
        by_study.setdefault(APART.get(run.folder.parent.name, "runs"), []).append(run)
    tables = {}
    for name, own in by_study.items():
        study, swept = STUDIES[name]
        table, settings = study.table_of(own), [run.settings for run in own]
        # `determines` lets a method leave out a key that it ignores.
        fixed = {key for each in settings for key in each if family(key) not in swept}
        require(
            not table.duplicated(study.KEYS).any()
            and all(determines(["data"], key, settings) for key in fixed),
            f"{folder} holds runs of different settings or versions, which must not be averaged. "
            "Give each study its own folder with -o.",
        )
        tables[name] = table.round(6)
    return tables


def with_the_manuals(rows: dict[str, pd.DataFrame], docs: Path) -> dict[str, pd.DataFrame]:
    """A study keeps the manual's rows for each data set on which it was not run again."""
    merged = {}
    for name in STUDIES:
        old, new = pd.read_csv(docs / f"figures/{name}.csv"), rows.get(name)
        merged[name] = old if new is None else pd.concat([old[~old["data"].isin(new["data"])], new])
    return merged


def reproduce(options: argparse.Namespace) -> int:
    output = options.output
    if not options.runs:
        print(f"From the start, this size takes {SIZES[options.size][1]}.", flush=True)
        for arguments in sweeps(options):
            call("train", *arguments)
        call("report", output / "runs", "-o", output / "report.html")
    rows, tables = run_tables(options.runs or output / "runs"), {}
    if options.docs:
        rows = with_the_manuals(rows, options.docs)
    if "runs" in rows:
        tables["claims"] = figures.claims_table(rows["runs"], figure4(options.trials, output))
        figures.draw(rows["runs"], output)
    if "alpha" in rows:
        alpha.draw(rows["alpha"], output)
    for name, own in rows.items():
        study = STUDIES[name][0]
        write_text(output / f"{name}.csv", own.sort_values(study.KEYS).to_csv(index=False))
        tables |= study.tables(own)
    write_text(output / "results.md", "\n\n".join(tables.values()) + "\n")
    if options.docs:
        update_manual(options.docs, output, tables)
    print(f"\n{next(iter(tables.values()))}\n\nThe figures and tables are in {output}")
    return 0


def figure4(trials: int, output: Path) -> pd.DataFrame:
    call("exact", "study=interval", f"trials={trials}", f"output_dir='{output}/interval'")
    shutil.copy(next((output / "interval").glob("*.png")), output / "figure4.png")
    return pd.read_csv(output / "interval/curves.csv")


def update_manual(docs: Path, output: Path, tables: dict[str, str]) -> None:
    for name in ("figure2.png", "figure3.png", "alpha.png", *(f"{each}.csv" for each in STUDIES)):
        shutil.copy(output / name, docs / "figures" / name)
    page = docs / "background/results.md"
    block = re.compile(r"(<!-- reproduce: (\w+) -->).*?(<!-- end -->)", re.DOTALL)
    text = block.sub(lambda m: f"{m[1]}\n\n{tables[m[2]]}\n\n{m[3]}", page.read_text("utf-8"))
    write_text(page, text)


def parse(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/reproduce", description=__doc__)
    add = parser.add_argument
    add("size", choices=SIZES, help="; ".join(f"{k}: {cost}" for k, (_, cost) in SIZES.items()))
    add("overrides", nargs="*", metavar="KEY=VALUE", help="for every sweep, such as cluster=gpu")
    add("-o", "--output", type=Path, metavar="DIR", help="default: outputs/reproduce/SIZE")
    add("--only", action="append", metavar="EXPERIMENT", help="train only this; may be repeated")
    add("--fashion", default="data", metavar="DIR", help="Fashion-MNIST's data.root")
    add("--cifar", default="data", metavar="DIR", help="data.root of CIFAR-10 and CIFAR-10H")
    add("--cifar-images", type=Path, metavar="DIR", help="for Figure 2: SPLIT/CLASS/NAME.png files")
    add("--hatespeech", default="data", metavar="DIR", help="the hate speech data's data.root")
    add("--trials", type=int, default=1000, help="of Figure 4")
    add("--runs", type=Path, metavar="DIR", help="train nothing, and use the runs finished here")
    add("--docs", type=Path, metavar="DIR", help="also put the results in this copy of the manual")
    options = parser.parse_intermixed_args(arguments)
    if options.runs and options.overrides:
        parser.error("--runs trains nothing, so KEY=VALUE would have no effect.")
    experiments = [*SIZES[options.size][0]]
    options.only = options.only or experiments
    if not {*options.only} <= {*experiments}:
        parser.error(f"For this size, --only takes {', '.join(experiments)}.")
    options.output = options.output or Path("outputs/reproduce", options.size)
    return options


if __name__ == "__main__":
    sys.exit(exit_status(lambda: reproduce(parse())))

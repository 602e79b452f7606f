"""Six periods of predict, review, evaluate and refit on the hate speech data of Davidson et al.

Only reviewed cases get an outcome. Each period's interval is printed beside the truth, and the last
router is compared with one that was refitted with every outcome, on tweets that neither has seen.
"""

import argparse
import io
import json
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd

from deferkit.cli.main import main as deferkit
from deferkit.data.hatespeech import write_table

FIT = "--label label --expert expert data.text=tweet model=logistic trainer.progress=false"
PERIODS, CASES = 6, 3000


def run(line: str) -> str:
    with redirect_stdout(io.StringIO()) as printed:
        if deferkit(line.split()):
            raise SystemExit(1)
    return printed.getvalue()


def routed(router: str, cases: pd.DataFrame, output: str, flags: str) -> tuple[pd.Series, float]:
    """Which cases are reviewed, and the system's true accuracy."""
    cases[["id", "tweet"]].to_csv("new.csv", index=False)
    run(f"predict {router} new.csv -o {output} {flags}")
    routes = pd.read_csv(output).set_axis(cases.index)
    decided = np.where(routes["defer"], cases["expert"], routes["prediction"])
    return (routes["defer"] | routes["audit"]) > 0, float(np.mean(decided == cases["label"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="labeled_data.csv")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--defer-rate", type=float, default=0.15)
    parser.add_argument("--audit", type=float, default=0.05)
    options = parser.parse_args()
    source, flags = (
        options.source.resolve(),
        f"--defer-rate {options.defer_rate} --audit {options.audit}",
    )
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_table(source, Path("all.csv"), options.seed)
        tweets = pd.read_csv("all.csv").sample(frac=1, random_state=options.seed)
        log, routes = tweets[:CASES], ""
        for period in range(1, PERIODS + 2):
            log.to_csv("log.csv", index=False)
            run(f"fit log.csv {FIT} {routes} -o router")
            if period > PERIODS:
                break
            cases = tweets[period * CASES :][:CASES].copy()
            reviewed, truth = routed("router", cases, f"routes{period}.csv", flags)
            cases.loc[~reviewed, ["label", "expert"]] = None
            cases.to_csv("period.csv", index=False)
            found = json.loads(
                run(f"evaluate router period.csv --routes routes{period}.csv --json")
            )
            estimate, low, high = found["intervals"]["system_accuracy"].values()
            print(f"period {period}: {estimate:.1%} ({low:.1%} to {high:.1%}), truly {truth:.1%}")
            log, routes = pd.concat([log, cases]), f"{routes} --routes routes{period}.csv"
        tweets[: len(log)].to_csv("complete.csv", index=False)
        run(f"fit complete.csv {FIT} -o complete")
        for name, router in (("the reviewed cases", "router"), ("every outcome", "complete")):
            reviewed, truth = routed(router, tweets[len(log) :], "last.csv", f"{flags} --audit 0")
            print(f"refitted with {name}: {truth:.2%}, deferring {reviewed.mean():.1%}")


if __name__ == "__main__":
    main()

"""Made-up tables with no labels, and an expert function that keeps a log of what it is asked."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

CLASSES = np.array(["ant", "bee", "cow"])
PROBABILITIES = ["--probabilities", "p_ant,p_bee,p_cow"]


def cases(count=1500, seed=0):
    """The expert's `answer` is drawn from the model's probabilities, which follow x and y."""
    random = np.random.default_rng(seed)
    x, y = random.normal(size=(2, count))
    chances = np.exp(5 * np.column_stack([x, y, 0 * x]))
    chances /= chances.sum(axis=1, keepdims=True)
    answers = (chances.cumsum(axis=1) < random.random(count)[:, None]).sum(axis=1)
    table = pd.DataFrame({"id": [f"c{seed}-{n}" for n in range(count)], "x": x, "y": y})
    table[[f"p_{name}" for name in CLASSES]] = chances
    return table.assign(answer=CLASSES[answers])


def expert(frame):
    """Looks the answers up. After `limit` answers it does what `fault.json` says."""
    log, fault = Path("asked.txt"), Path("fault.json")
    answers = pd.read_csv("truth.csv", index_col="id")["answer"][frame.index].tolist()
    assert frame["x"].dtype == float
    assert not {"answer", "p_ant"} & {*frame.columns}
    if fault.exists() and len(asked()) >= (plan := json.loads(fault.read_text()))["limit"]:
        if plan["kind"] == "raise":
            raise ConnectionError("out of credit")
        if plan["kind"] == "short":
            return answers[1:]
        answers[3] = plan["kind"]
    with log.open("a") as file:
        file.writelines(f"{case}\n" for case in frame.index)
    return answers


def asked():
    return Path("asked.txt").read_text().split() if Path("asked.txt").exists() else []

"""Writes log.csv: a made-up review log with a row for each answer, from simulated reviewers.

A few reviewers give most of the answers. The table also holds the output of a made-up vendor's
model. Call `log` for other sizes.
"""

import numpy as np
import pandas as pd

CLASSES = np.array(["keep", "limit", "remove"])


def log(reviewers: int = 30, answers: int = 6000, seed: int = 0) -> pd.DataFrame:
    generator = np.random.default_rng(seed)
    count = answers // 2
    signals = generator.normal(size=(count, 8)).round(3)
    logits = 2 * signals[:, :3] + signals[:, 3:6] * signals[:, 5:]
    labels = (logits + generator.gumbel(size=(count, 3))).argmax(axis=1)
    chances = np.exp(1.5 * signals[:, :3])
    chances = (chances / chances.sum(axis=1, keepdims=True)).round(4)
    cases = pd.DataFrame(signals, columns=[f"signal_{n}" for n in range(8)])
    cases.insert(0, "post", [f"p{n}" for n in range(count)])
    cases.insert(
        1, "day", pd.Timestamp("2025-01-01") + pd.to_timedelta(cases.index * 365 // count, "D")
    )
    cases[[f"p_{name}" for name in CLASSES]] = chances
    cases["guess"], cases["score"] = CLASSES[chances.argmax(axis=1)], chances.max(axis=1)
    cases["outcome"] = np.where(cases.index < 0.98 * count, CLASSES[labels], "")

    rows = np.sort(np.append(np.arange(count), generator.integers(count, size=answers - count)))
    busy = 1 / np.arange(1, reviewers + 1) ** 0.8
    who = generator.choice(reviewers, answers, p=busy / busy.sum())
    skill = generator.uniform(0.6, 0.95, reviewers)[who]
    slips = generator.integers(1, 3, answers) * (generator.random(answers) > skill)
    decisions = np.where(
        generator.random(answers) < 0.02, "unsure", CLASSES[(labels[rows] + slips) % 3]
    )
    return cases.iloc[rows].assign(reviewer=[f"r{n:03d}" for n in who], decision=decisions)


if __name__ == "__main__":
    log().to_csv("log.csv", index=False)
    print("Wrote log.csv")

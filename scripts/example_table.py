"""Writes loans.csv, new_loans.csv and later_loans.csv: made-up cases, for trying the guides.

The reviewer is simulated: nearly always right in the north, and often wrong elsewhere.
"""

import numpy as np
import pandas as pd

CLASSES = np.array(["approve", "refuse"])


def loans(count: int = 1500, seed: int = 0, answered: float = 1.0) -> pd.DataFrame:
    generator = np.random.default_rng(seed)
    region = generator.choice(["north", "south", "NA"], count, p=[0.4, 0.4, 0.2])
    income = generator.normal(50_000, 15_000, count).round()
    debt = generator.gamma(2, 4_000, count).round(2)
    # In the north the label rests on something that is not in the table.
    refused = np.where(region == "north", generator.random(count) < 0.5, income < 45_000)
    right = generator.random(count) < np.where(region == "north", 0.97, 0.6)
    reviewer = CLASSES[(refused == right).astype(int)]
    return pd.DataFrame(
        {
            "case": [f"{number:05d}" for number in range(count)],
            "region": region,
            "income": income,
            "debt": np.where(generator.random(count) < 0.1, np.nan, debt),
            "outcome": CLASSES[refused.astype(int)],
            "reviewer": np.where(generator.random(count) < answered, reviewer, None),
        }
    )


if __name__ == "__main__":
    loans(2000, answered=0.3).to_csv("loans.csv", index=False)
    new = loans(200, seed=1).drop(columns=["outcome", "reviewer"])
    new.assign(case="new-" + new["case"]).to_csv("new_loans.csv", index=False)
    later = loans(1000, seed=2, answered=0.3)
    later.assign(case="later-" + later["case"]).to_csv("later_loans.csv", index=False)
    print("Wrote loans.csv, new_loans.csv and later_loans.csv")

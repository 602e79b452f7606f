"""Write two made-up tables without true labels: tickets.csv and prompts.csv."""

import numpy as np
import pandas as pd

TOPICS = {
    "billing": ["invoice", "refund", "charge", "payment", "price"],
    "delivery": ["parcel", "courier", "late", "address", "tracking"],
    "login": ["password", "locked", "code", "account", "reset"],
}


def tickets(count=2000, seed=0):
    """Each has five words of its own topic or another, and a cheap model's guess and score."""
    random, words = np.random.default_rng(seed), np.array([*TOPICS.values()])
    topics = np.where(
        random.random((count, 5)) < 0.6,
        random.choice(3, (count, 1)),
        random.choice(3, (count, 5)),
    )
    texts = words[topics, random.choice(5, (count, 5))]
    votes = (topics[..., None] == range(3)).sum(axis=1) + random.normal(size=(count, 3))
    return pd.DataFrame(
        {
            "id": [f"T{number}" for number in range(count)],
            "text": ["Please help me with this: " + " ".join(row) for row in texts],
            "guess": np.array([*TOPICS])[votes.argmax(axis=1)],
            "score": votes.max(axis=1).round(2),
        }
    )


def prompts(count=2000, seed=0):
    """A simulated small model fails more often on longer sums, and a large one seldom does."""
    random = np.random.default_rng(seed)
    terms = random.integers(2, 12, count)
    sums = [" plus ".join(map(str, random.integers(10, 99, size))) for size in terms]
    return pd.DataFrame(
        {
            "prompt": [f"What is {text}?" for text in sums],
            "small_right": random.random(count) > (terms - 2) / 12,
            "large_right": random.random(count) > 0.05,
        }
    )


if __name__ == "__main__":
    tickets().to_csv("tickets.csv", index=False)
    prompts().to_csv("prompts.csv", index=False)

"""The results of docs/guides/agreement.md, on public data that you download yourself.

python scripts/label_free.py cifar10h DIR     # cifar10h-counts.npy, model_probabilities.npy
python scripts/label_free.py banking77 FILE   # the columns case, text and llm_answer
python scripts/label_free.py routellm FILE    # case, prompt, weak_correct and strong_correct

The first also runs BARGAIN, after `pip install bargain==0.1.3`.
"""

import argparse
import contextlib
import importlib.util
import io
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from deferkit.cli.main import main
from deferkit.preprocessing.encoders.files import EncoderFiles
from deferkit.preprocessing.tables.text_encoders import _encoder

TARGET = CONFIDENCE = 0.95


def deferkit(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main([*map(str, arguments)]) == 0
    return output.getvalue()


def judged(pool, new, *flags):
    """The record of `evaluate` on new cases, for a router that was fitted to the pool."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pool.to_parquet(folder / "pool.parquet")
        new.to_parquet(folder / "new.parquet")
        out = ["-o", folder / "router", "trainer.progress=false"]
        deferkit("fit", folder / "pool.parquet", "--id", "case", *out, *flags)
        return json.loads(deferkit("evaluate", folder / "router", folder / "new.parquet", "--json"))


def embed_once(texts, keys):
    """Every split then finds its texts' vectors in memory."""
    for name in (key.partition("=")[2] for key in keys if key.startswith("data.encoder=")):
        _encoder(EncoderFiles.find(name)).remember(texts.str.strip().str.normalize("NFC").tolist())


def cifar10h(options):
    """Each trial draws one person's vote for each image, and makes those the expert."""
    from deferkit import Deferrer

    counts = np.load(options.path / "cifar10h-counts.npy")
    probabilities = np.load(options.path / "model_probabilities.npy")
    X = pd.DataFrame(probabilities).add_prefix("p_")
    for seed in range(options.seeds or 200):
        draws = np.random.default_rng(seed).random(len(counts)) * counts.sum(axis=1)
        votes = (counts.cumsum(axis=1) <= draws[:, None]).sum(axis=1)
        differs = probabilities.argmax(axis=1) != votes
        for budget in (100, 200, 500):
            router = Deferrer(
                agreement=TARGET, probabilities=list(X), label_budget=budget, random_state=seed
            )
            kept = ~router.fit(X, None, votes.__getitem__).should_defer(X)
            yield {
                "setting": f"deferkit, {budget} answers",
                "kept": kept.mean(),
                "calls saved": 1 - router.certificate_["calls"] / len(X),
                "missed": np.mean(kept & differs) > 1 - TARGET,
            }
        if importlib.util.find_spec("BARGAIN") and seed < 40:
            yield bargain(probabilities, votes, seed)


def bargain(probabilities, votes, seed):
    from BARGAIN import BARGAIN_A, Oracle, Proxy

    asked = set()

    class Model(Proxy):
        def proxy_func(self, row):
            return probabilities[row].argmax(), probabilities[row].max()

    class Expert(Oracle):
        def oracle_func(self, row, answer):
            asked.add(row)
            return answer == votes[row], votes[row]

    parts = Model(verbose=False, max_workers=1), Expert(verbose=False, max_workers=1)
    cascade = BARGAIN_A(*parts, TARGET, delta=1 - CONFIDENCE, verbose=False, seed=seed)
    answers = cascade.process(np.arange(len(votes)))
    missed = np.mean(answers == votes) < TARGET
    return {"setting": "BARGAIN", "calls saved": 1 - len(asked) / len(votes), "missed": missed}


def banking77(options):
    """3,000 messages may be asked about, and the rest are new to the router."""
    table = pd.read_csv(options.path)[["case", "text", "llm_answer"]]
    embed_once(table.text, options.keys)
    for seed in range(options.seeds or 5):
        shuffled = table.sample(frac=1, random_state=seed)
        for budget, strategy in ((3000, "random"), (1500, "random"), (1500, "margin")):
            flags = ["--agreement", TARGET, "--expert", "llm_answer", "--seed", seed]
            keys = [f"label_budget={budget}", f"active={strategy}", *options.keys]
            found = judged(shuffled[:3000], shuffled[3000:], *flags, *keys)["agreement"]
            yield {
                "setting": f"{budget} answers, {strategy}",
                "kept": found["new"]["kept"],
                "agreement": found["observed"]["estimate"],
                "missed": found["observed"]["estimate"] < TARGET,
            }


def routellm(options):
    """The router reads the prompt alone, and is judged on prompts that it never saw."""
    from deferkit.metrics import accuracy_coverage_curve

    table = pd.read_parquet(options.path)[["case", "prompt", "weak_correct", "strong_correct"]]
    embed_once(table.prompt, options.keys)
    for seed in range(options.seeds or 10):
        shuffled = table.sample(frac=1, random_state=seed)
        new = shuffled[1000:]
        for outcomes in (50, 200, 1000):
            flags = ["--model-correct", "weak_correct", "--correct", "strong_correct"]
            # `fit` keeps a test split, and `new` serves as that here.
            keys = ["data.test_share=0.001", "data.text=prompt", *options.keys]
            test = judged(shuffled[:outcomes], new, *flags, "--seed", seed, *keys)["test"]
            yield {"setting": f"{outcomes} outcomes", "APGR": test["apgr"]}
        columns = np.ones(len(new), bool), new.weak_correct, new.strong_correct
        coverage, right = accuracy_coverage_curve(*columns, new.prompt.str.len())
        recovered = (np.interp(np.linspace(0, 1, 11), coverage, right) - right[-1]) / np.ptp(
            right[[0, -1]]
        )
        yield {"setting": "prompt length", "APGR": np.trapezoid(recovered, dx=0.1)}


if __name__ == "__main__":
    studies = {study.__name__: study for study in (cifar10h, banking77, routellm)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("path", type=Path)
    parser.add_argument("keys", nargs="*", help="for deferkit fit, such as data.encoder=NAME")
    parser.add_argument("--seeds", type=int)
    options = parser.parse_args()
    rows = pd.DataFrame(studies[options.study](options)).groupby("setting", sort=False)
    print(rows.agg(["mean", "std"]).to_string(float_format="%.3f"), rows.size(), sep="\n")

"""Does many things on the pretend accelerator, and reports what it saw."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from deferkit import Deferrer
from deferkit.cli.composing import HydraCommand
from deferkit.cli.main import main
from deferkit.core import Hardware
from deferkit.data import Digits
from deferkit.losses import CrossEntropyLoss
from deferkit.policy import Policy
from deferkit.policy.torch_export import export
from deferkit.runs.execution import execute
from deferkit.runs.identity import Run
from deferkit.training.trainer_arguments import trainer_arguments
from tests.devices.pretend import DEVICE, Pretend
from tests.devices.recipes import COMMON, RECIPES
from tests.modules.plain_scripts import MODULES, outcome
from tests.support import interrupted_at


@dataclass(frozen=True, kw_only=True)
class Forgetful(CrossEntropyLoss):
    def per_case(self, class_logits, defer_logits, targets):
        return torch.ones(len(class_logits)) * super().per_case(class_logits, defer_logits, targets)


def train(name, overrides):
    arguments = [
        *COMMON,
        "trainer.accelerator=pretend",
        *overrides.split(),
        f"output_dir={root}/{name}",
    ]
    run, before = Run.of(HydraCommand("train", arguments).jobs()[0].config), Pretend.operations
    record = execute(run)
    return {
        "run": str(run.folder),
        "message": record.get("message"),
        "operations": Pretend.operations - before,
    }


def exported(run, name):
    """Whether a policy on the device, and its program moved there, decide as on the CPU."""
    policy, inputs = Policy.load(Path(run, "policy.pt")), Digits().load(0).test.inputs
    expected = policy.rule.route(policy.predict(inputs).gain).tolist()
    export(policy.to(DEVICE), root / f"{name}.pt2")
    program = torch.export.load(root / f"{name}.pt2").module().to(DEVICE)
    return program(torch.tensor(inputs).float().to(DEVICE))["expert"].tolist() == expected


if __name__ == "__main__":
    root = Path(sys.argv[1])
    torch.pretend.manual_seed(7)
    seen = {name: train("runs", overrides) for name, overrides in RECIPES.items()}
    seen["generator"] = torch.pretend.seed
    seen["planted"] = train("planted", "loss._target_=__main__.Forgetful")

    with interrupted_at(pytest.MonkeyPatch(), epoch=1), pytest.raises(KeyboardInterrupt):
        train("resumed", RECIPES["live joint"])
    seen["checkpoints"] = len(list(root.glob("resumed/*/.stages/*/latest.ckpt")))
    seen["resumed"] = train("resumed", RECIPES["live joint"])
    seen["exported"] = {
        n: exported(seen[n]["run"], n) for n in ("costs", "label_aware", "selective", "team")
    }

    X = np.random.default_rng(0).normal(size=(200, 3))
    y = X[:, 0] > 0
    routers = [Deferrer(epochs=2, device=device) for device in ("pretend", "cpu")]
    seen["deferrer"] = [
        [
            r.suggest_queries(X, y, n=3).tolist(),
            r.fit(X, y, y ^ (X[:, 1] > 0)).evaluate(X + 0.01, y, y)["coverage"],
        ]
        for r in routers
    ]

    table = pd.DataFrame(X).add_prefix("x").assign(y=y, said=y ^ (X[:, 1] > 0))
    table.to_csv(root / "table.csv", index=False)
    before = Pretend.operations
    words = f"fit {root}/table.csv --label y --expert said -o {root}/fit model=mlp epochs=2"
    seen["fit"] = main([*words.split(), "trainer.accelerator=pretend"]), Pretend.operations - before

    seen["modules"] = {
        name: outcome(name, **trainer_arguments(Hardware(accelerator="pretend"), DEVICE))
        for name in MODULES
    }
    seen["learned"] = train("learned", "loss._target_=tests.losses.test_own_losses.WithField")

    Pretend.most_elements = 100_000
    seen["full"] = train("full", "method=selective model.width=1000 batch_size=777")
    (root / "seen.json").write_text(json.dumps(seen))

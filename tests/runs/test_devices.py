"""Half precision on the CPU, and the same runs on a GPU where there is one."""

import pandas as pd
import pytest
import torch

from tests.support import QUICK

pytestmark = pytest.mark.slow

GPUS = torch.cuda.device_count()
MACHINES = [
    "trainer=cpu trainer.precision=bf16-mixed",
    pytest.param("trainer=gpu", marks=pytest.mark.skipif(GPUS < 1, reason="needs a GPU")),
    pytest.param("trainer=ddp", marks=pytest.mark.skipif(GPUS < 2, reason="needs two GPUs")),
]


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(
    "recipe", ["method=joint augment=true alpha=1", "method=triage", "method=staged active=dod"]
)
def test_a_run_decides_nearly_as_in_full_precision_on_the_cpu(outputs, machine, recipe):
    common = [*QUICK, "model.width=32", "epochs=8", *recipe.split()]
    plain, other = (
        pd.read_csv(outputs.train(*common, *text.split()) / "test_decisions.csv")
        for text in ("trainer=cpu", machine)
    )
    assert (plain["prediction"] == other["prediction"]).mean() > 0.9
    # Equal confidences would mean that the setting had no effect.
    assert 0 < (plain["model_confidence"] - other["model_confidence"]).abs().median() < 0.05

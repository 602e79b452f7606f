"""Half precision on the CPU, and the same runs on a GPU where there is one."""

import pandas as pd
import pytest
import torch

from tests.support import QUICK, record_of

pytestmark = pytest.mark.slow

GPUS = torch.cuda.device_count()
MACHINES = [
    "trainer=cpu trainer.precision=bf16-mixed",
    pytest.param("trainer=gpu", marks=pytest.mark.skipif(GPUS < 1, reason="needs a GPU")),
    pytest.param("trainer=ddp", marks=pytest.mark.skipif(GPUS < 2, reason="needs two GPUs")),
]


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(
    "recipe", ["method=joint augment=true", "method=triage", "method=staged active=dod"]
)
def test_a_run_decides_nearly_as_in_full_precision_on_the_cpu(outputs, machine, recipe):
    common = [*QUICK, "model.width=32", "epochs=8", "baselines=false", *recipe.split()]
    plain, other = (
        pd.read_csv(outputs.train(*common, *text.split()) / "test_decisions.csv")
        for text in ("trainer=cpu", machine)
    )
    assert (plain["prediction"] == other["prediction"]).mean() > 0.9
    # Equal confidences would mean that the setting had no effect.
    assert 0 < (plain["model_confidence"] - other["model_confidence"]).abs().median() < 0.05


needs_gpu = pytest.mark.skipif(GPUS < 1, reason="needs a GPU")


@needs_gpu
@pytest.mark.parametrize(
    "more", ["trainer.precision=16-mixed +trainer.gradient_clip_val=1", "trainer.compile=true"]
)
def test_other_ways_to_train_on_a_gpu_learn(outputs, more):
    run = outputs.train("trainer=gpu", "method=selective", "epochs=8", *more.split())
    assert record_of(run)["test"]["classifier_accuracy"] > 0.9


@needs_gpu
def test_a_fit_gives_cudas_generator_back_and_its_export_moves_to_the_gpu(
    outputs, deferkit, tmp_path
):
    torch.cuda.manual_seed(7)
    before = torch.cuda.get_rng_state()
    run = outputs.train(*QUICK, "trainer=gpu", "defer_cost=0.1")
    assert torch.equal(torch.cuda.get_rng_state(), before)
    assert deferkit("export", run, "-o", tmp_path / "router.pt2").status == 0
    program, images = (
        torch.export.load(tmp_path / "router.pt2").module(),
        255 * torch.rand(9, 1, 8, 8),
    )
    on_the_cpu = program(images)["gain"]
    torch.testing.assert_close(
        program.cuda()(images.cuda())["gain"].cpu(), on_the_cpu, atol=1e-2, rtol=0
    )


@needs_gpu
def test_a_full_gpu_names_the_batch_size(outputs):
    # About 100 MB, so that other work on the GPU is left alone.
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e8 / torch.cuda.mem_get_info()[1])
    try:
        done = outputs.attempt(
            "trainer=gpu", "method=selective", "model.width=100000", "batch_size=999"
        )
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert (done.status, "Traceback" in done.err) == (1, False)
    assert "batch_size=999" in done.err

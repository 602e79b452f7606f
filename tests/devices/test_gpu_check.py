import json
import re

import pytest
import torch

from tests.support import PYTHON, ROOT, run_process

pytestmark = pytest.mark.slow
SCRIPT = [PYTHON, ROOT / "scripts" / "gpu_check"]


def test_every_step_passes_tiny_on_the_cpu(tmp_path):
    done = run_process("--cpu", "--no-tests", "-o", tmp_path, command=SCRIPT, timeout=600)
    assert done.status == 0, done.out + "".join(path.read_text() for path in tmp_path.glob("*.err"))
    steps = json.loads((tmp_path / "summary.json").read_text())["steps"]
    assert {name: step["outcome"] for name, step in steps.items()} == dict.fromkeys(
        ("benchmark", "cifar10", "ddp"), "passed"
    )
    assert (
        steps["cifar10"]["expert_answers_used"],
        len(steps["benchmark"]["samples_per_second"]),
    ) == (50, 3)
    # The step that is left out runs tests of this suite.
    (tests,) = re.findall(r'"(tests/\S+\.py)"', SCRIPT[1].read_text())
    assert "needs a GPU" in (ROOT / tests).read_text()


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_it_does_not_pass_for_want_of_a_gpu(tmp_path):
    done = run_process("--data", tmp_path, "-o", tmp_path, command=SCRIPT)
    assert (done.status, "sees no GPU" in done.err) == (2, True)

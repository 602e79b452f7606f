"""Two real pretrained models, in a process that is killed between two calls."""

import subprocess

import pytest

from tests.support import PYTHON, ROOT, record_of, run_folders, run_process

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples" / "cascade.py"


def calls_in(lines):
    return [line.split()[2:] for line in lines if line.startswith("Asking about")]


def test_a_killed_cascade_repeats_no_call_that_had_returned(tmp_path):
    hub = pytest.importorskip("huggingface_hub")
    from examples.cascade import CHEAP, EXPENSIVE

    try:
        for name in (CHEAP, EXPENSIVE):
            hub.hf_hub_download(name, "model.safetensors")
    except hub.errors.LocalEntryNotFoundError:
        pytest.skip("the models are not in the cache, and Hugging Face cannot be reached")
    lines = []
    command = [PYTHON, EXAMPLE]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            lines.append(line)
            if len(calls_in(lines)) == 5:
                process.kill()
    *returned, _ = calls_in(lines)
    assert process.returncode
    assert 4 <= len(returned) < 14

    done = run_process(EXAMPLE, command=[PYTHON], cwd=tmp_path)
    assert done.status == 0, done.err
    ids = [case for call in (*returned, *calls_in(done.out.splitlines())) for case in call]
    assert len(ids) == len({*ids}) <= 150
    found = record_of(run_folders(tmp_path / "router")[0])["agreement"]
    assert found["certified"]
    assert found["answers"] == 150
    # Even a model that is always wrong could keep up to 5%.
    assert found["kept"] > 0.05

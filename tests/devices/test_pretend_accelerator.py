"""On a CPU every tensor is on one device, so only another can show a missing `.to(device)`."""

import json
from pathlib import Path

import pandas as pd
import pytest
from torch.utils import backend_registration

from tests.devices.recipes import COMMON, RECIPES
from tests.modules.plain_scripts import MODULES, outcome
from tests.support import PYTHON, ROOT, decisions_of, run_process

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("this torch cannot have a backend written in Python")
    root = tmp_path_factory.mktemp("pretend")
    done = run_process("-m", "tests.devices.on_pretend", root, command=[PYTHON], cwd=ROOT)
    assert done.status == 0, done.err
    return json.loads((root / "seen.json").read_text())


def test_a_planted_fault_is_caught(seen):
    assert "on the same device" in seen["planted"]["message"]


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_runs_there_and_decides_as_on_the_cpu(seen, name, outputs):
    assert seen[name]["message"] is None
    assert seen[name]["operations"] > 100
    runs = Path(seen[name]["run"]), outputs.train(*COMMON, "trainer=cpu", *RECIPES[name].split())
    there, here = (pd.read_csv(run / "test_decisions.csv") for run in runs)
    assert (there["prediction"] == here["prediction"]).mean() > 0.99
    assert (there["gain"] - here["gain"]).abs().max() < 1e-3


@pytest.mark.parametrize("name", MODULES)
def test_a_module_in_a_plain_trainer_learns_there_as_on_the_cpu(seen, name):
    *counts, weights = outcome(name)
    assert seen["modules"][name] == [*map(pytest.approx, counts), pytest.approx(weights, abs=1e-3)]


def test_a_loss_with_parameters_trains_there(seen):
    assert seen["learned"]["message"] is None


def test_a_run_resumes_there(seen):
    assert seen["checkpoints"] == 1
    assert decisions_of(Path(seen["resumed"]["run"])) == decisions_of(
        Path(seen["live joint"]["run"])
    )


def test_an_exported_program_moves_there(seen):
    assert list(seen["exported"].values()) == [True] * 4


def test_deferrer_suggests_fits_and_evaluates_there(seen):
    assert seen["deferrer"][0] == seen["deferrer"][1]


def test_the_fit_command_trains_a_network_there(seen):
    status, operations = seen["fit"]
    assert (status, operations > 100) == (0, True)


def test_the_callers_generator_is_given_back(seen):
    assert seen["generator"] == 7


def test_a_full_device_names_the_batch_size(seen):
    assert seen["full"]["message"].startswith("The device ran out of memory with batch_size=777.")

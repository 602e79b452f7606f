import csv
import json
import subprocess
import sys

import pytest

from deferkit.cli.main import main

pytestmark = pytest.mark.slow

WITHOUT_TORCH = """
import sys
from deferkit.cli.main import main
status = main()
assert "torch" not in sys.modules
sys.exit(status)
"""


def exact(folder, *arguments):
    command = [sys.executable, "-c", WITHOUT_TORCH, "exact", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_one_study_writes_only_its_own_files(tmp_path):
    done = exact(tmp_path, "study=interval", "trials=5", "boundary=0.4", "seed=3", "output_dir=X")
    assert names(tmp_path) == ["X"]
    assert names(tmp_path / "X") == ["curves.csv", "curves.png", "study.json"]
    with (tmp_path / "X/curves.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["learner", "budget", "mean_error", "std_error"]
    learners = ["joint", "staged", "dod", "rejector_disagreement"]
    assert [row[:2] for row in rows] == [[name, str(n)] for name in learners for n in range(1, 21)]
    config = json.loads((tmp_path / "X/study.json").read_text())["config"]
    assert (config["trials"], config["boundary"], config["seed"]) == (5, 0.4, 3)
    assert done.stdout.split()[:4] == header


def test_each_job_of_a_sweep_has_its_own_folder(tmp_path):
    done = exact(
        tmp_path, "-m", "study=interval,cal_failure", "seed=0,1", "trials=2", "output_dir=X"
    )
    assert names(tmp_path) == ["X"]
    assert [name.rpartition("-")[0] for name in names(tmp_path / "X")] == [
        f"{study}-seed_{seed}" for study in ("cal_failure", "interval") for seed in (0, 1)
    ]
    assert len({path.read_text() for path in tmp_path.glob("X/*/curves.csv")}) == 2
    assert done.stdout.count("Wrote") == 4
    assert "HYDRA" in done.stderr
    assert "HYDRA" not in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trials=0", "trials is 0"),
        ("trials=many", "trials is 'many'"),
        ("boundary=1.5", "between 0 and 1"),
        ("boundary=nan", "boundary is nan"),
        ("seed=null", "seed is None"),
        ("batch=21", "from 1 to 20"),
        ("trails=5", "Unknown key trails"),
        ("+study.trials=5", "top-level"),
        ("study=intervals", "capacity_gap"),
        ("study=capacity_gap epsilons=[]", "one or more"),
        ("study=capacity_gap max_dimension=40", "from 1 to 16"),
        ("study=erm_rate learners=[erm]", "benchmark_erm"),
        ("study=erm_rate delta=1", "between 0 and 1"),
        ("study=star_rate star=9 epsilons=[0.1]", "to 0.05"),
        ("study=proper_gap sizes=[3]", "must be even"),
        ("study=diameter_rate learners=[source_erm]", "not one of the learners here"),
        ("study=null", "name of a choice"),
        ("--help trails=5", "Unknown key trails"),
        ("seed=0,1", "Add -m"),
        ("-m trials=2,-1", "trials is -1"),
        ("output_dir=null", "path of a folder"),
        ("output_dir=taken", "taken"),
    ],
)
def test_a_bad_value_gets_one_message_before_any_work(
    arguments, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken").touch()
    assert main(["exact", *arguments.split()]) == 2
    printed, complaint = capsys.readouterr()
    assert not printed
    assert complaint.startswith("error: ")
    assert message in complaint
    assert names(tmp_path) == ["taken"]

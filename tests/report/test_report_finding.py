"""Which folders count as runs, and which are listed instead."""

import json
import shutil

import pytest

from deferkit.core.errors import UserError
from deferkit.report.contents import gather_report
from deferkit.report.finding import find_runs
from tests.report.made_up_runs import make_run, table_data


def statuses(*roots):
    return {run.name: run.status for run in find_runs(roots)[1]}


def test_runs_that_did_not_finish_are_listed_and_never_averaged(tmp_path):
    make_run(tmp_path, team=0.8)
    make_run(tmp_path, seed=1, team=0.1, name="a", record={"status": "failed", "message": "NaN"})
    make_run(tmp_path, seed=2, name="b", record={"status": "waiting", "test": None})
    (tmp_path / "c").mkdir()
    (tmp_path / "c" / "config.json").write_text("{}")

    assert statuses(tmp_path) == {"a": "failed", "b": "waiting", "c": "unfinished"}
    assert table_data(tmp_path, "left_out")[0]["reason"] == "NaN"
    [row] = table_data(tmp_path)
    assert (row["seeds"], row["system_accuracy_mean"]) == (1, 0.8)


def test_a_run_reached_twice_counts_once(tmp_path):
    folder = make_run(tmp_path / "first")
    shutil.copytree(folder, tmp_path / "copy" / folder.name)
    (tmp_path / "first" / "loop").symlink_to(tmp_path)

    runs, left_out = find_runs([tmp_path, tmp_path / "first", folder])
    assert (len(runs), left_out) == (1, [])


def test_namesakes_with_other_results_are_both_shown(tmp_path):
    make_run(tmp_path / "a" / "outputs", team=0.924, name="run")
    make_run(tmp_path / "b" / "outputs", team=0.579, name="run")
    make_run(tmp_path / "c", "staged", team=0.5, name="run")
    tables = gather_report([tmp_path]).tables
    shown = [(row["Run"].text, row["Team"].text) for row in tables["runs"].rows]
    assert shown == [("a/outputs/run", "92.4"), ("c/run", "50.0")]
    [row] = tables["left_out"].rows
    assert (row["Run"].text, row["Status"].text) == ("b/outputs/run", "repeated")
    assert "of a/outputs/run, and other test metrics" in row["Reason"].text


def test_namesakes_that_did_not_finish_are_all_listed(tmp_path):
    make_run(tmp_path / "a", name="run")
    for root in "bc":
        make_run(tmp_path / root, name="run", record={"status": "failed", "message": root})
    (tmp_path / "d" / "run").mkdir(parents=True)
    (tmp_path / "d" / "run" / "config.json").write_text("{}")
    assert statuses(tmp_path) == {"b/run": "failed", "c/run": "failed", "d/run": "unfinished"}


def test_a_renamed_copy_is_not_a_second_seed(tmp_path):
    shutil.copytree(make_run(tmp_path, name="a"), tmp_path / "b")
    assert statuses(tmp_path) == {"b": "repeated"}
    assert table_data(tmp_path)[0]["seeds"] == 1


def test_dot_folders_hold_no_runs_unless_named(tmp_path):
    make_run(tmp_path / ".stages")
    with pytest.raises(UserError, match="no runs"):
        find_runs([tmp_path])
    assert len(find_runs([tmp_path / ".stages"])[0]) == 1


@pytest.mark.parametrize("content", [b"", b'{"format": 1, "sta', b"[]", b"\xff\xfe\x00"])
def test_a_damaged_file_is_listed(tmp_path, content):
    (make_run(tmp_path, name="bad") / "result.json").write_bytes(content)
    assert statuses(tmp_path) == {"bad": "unreadable"}


@pytest.mark.parametrize(
    "damage",
    [
        {"format": 2},
        {"status": "done"},
        {"config": []},
        {"config": {"seed": [1]}},
        {"test": None},
        {"test": {"system_accuracy": "high"}},
        {"by_class": [3]},
        {"rounds": {}},
    ],
)
def test_a_newer_or_misshapen_record_is_listed(tmp_path, damage):
    make_run(tmp_path, name="bad", record=damage)
    assert statuses(tmp_path) == {"bad": "unreadable"}


def test_a_record_needs_only_its_status_config_and_test_figures(tmp_path):
    record = {"format": 1, "status": "finished", "config": {}, "test": {"system_accuracy": 0.5}}
    (tmp_path / "result.json").write_text(json.dumps(record))
    assert table_data(tmp_path)[0]["system_accuracy_mean"] == 0.5


def test_the_reason_names_the_misshapen_value(tmp_path):
    make_run(tmp_path, record={"test": {"coverage": "0.5"}})
    assert "'test.coverage'" in table_data(tmp_path, "left_out")[0]["reason"]


@pytest.mark.parametrize("number", ["NaN", "-Infinity", "9" * 400])
def test_a_number_that_cannot_be_averaged_counts_as_missing(tmp_path, number):
    path = make_run(tmp_path, team=0.8125) / "result.json"
    path.write_text(path.read_text().replace("0.8125", number))
    [row] = table_data(tmp_path)
    assert (row["system_accuracy_mean"], row["coverage_mean"]) == (None, 0.6)

"""Real offline wandb runs, read back from their files."""

import json
import os
import socket
import struct
from types import SimpleNamespace

import pytest
from wandb.proto import wandb_internal_pb2

from tests.support import QUICK, record_of, run_folders, run_process

pytestmark = pytest.mark.slow

BLOCK, HEADER = 32768, 7


def messages(path):
    """The file is a LevelDB-style log: blocks of chunks, each whole, first, middle or last."""
    data, at, parts = path.read_bytes(), HEADER, b""
    while at + HEADER <= len(data):
        if BLOCK - at % BLOCK < HEADER:
            at += BLOCK - at % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        parts += data[at + HEADER : at + HEADER + length]
        at += HEADER + length
        if kind in (1, 4):
            yield wandb_internal_pb2.Record.FromString(parts)
            parts = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def logged(path):
    run = SimpleNamespace(history=[], summary={}, axes={})
    for message in messages(path):
        match message.WhichOneof("record_type"):
            case "run":
                run.id, run.group = message.run.run_id, message.run.run_group
                run.config = values(message.run.config.update)
            case "history":
                run.history.append(values(message.history.item))
            case "summary":
                run.summary |= values(message.summary.update)
            case "metric":
                run.axes[message.metric.glob_name] = message.metric.step_metric
            case "exit":
                run.exit_code = message.exit.exit_code
    return run


@pytest.fixture
def no_account(tmp_path):
    kept = {key: value for key, value in os.environ.items() if not key.startswith("WANDB_")}
    folders = {name: str(tmp_path / "home") for name in ("HOME", "NETRC", "XDG_CACHE_HOME")}
    with socket.create_server(("127.0.0.1", 0)) as probe:
        closed = f"http://127.0.0.1:{probe.getsockname()[1]}"
    return kept | folders | {"WANDB_ERROR_REPORTING": "false", "WANDB_BASE_URL": closed}


def test_each_job_is_one_run_with_its_own_config_and_figures(tmp_path, no_account):
    sweep = ["-m", *QUICK, "logger=wandb", "method=staged", "active=dod", "label_budget=10"]
    sweep += ["seed=0,1", "learning_rate=0.01,1e30", f"output_dir={tmp_path}/runs"]
    done = run_process("train", *sweep, env=no_account)
    assert done.status == 1
    assert "wandb sync" in done.err
    assert "wandb failed" not in done.err
    runs = {}
    for folder in run_folders(tmp_path / "runs"):
        (path,) = folder.glob("wandb/offline-run-*/*.wandb")
        record, run = record_of(folder), runs.setdefault(folder, logged(path))
        assert {key: run.config[key] for key in record["config"]} == record["config"]
        assert run.summary["status"] == record["status"]
        assert run.exit_code == (record["status"] == "failed")
        if record["status"] == "finished":
            assert run.summary["test/system_accuracy"] == record["test"]["system_accuracy"]
            for stage in ("classifier", "expert"):
                epochs = [
                    row[f"{stage}/epoch"] for row in run.history if f"{stage}/train_loss" in row
                ]
                assert (epochs, run.axes[f"{stage}/*"]) == ([1, 2, 3, 4], f"{stage}/epoch")
            tables = {path.name.split("_")[0] for path in path.parent.rglob("*.table.json")}
            assert tables == {"rounds", "coverage"}
    assert len({run.id for run in runs.values()}) == 4
    assert len({run.group for run in runs.values()}) == 1

    run_process("train", *sweep, env=no_account)
    for folder, run in runs.items():
        ids = [logged(path).id for path in folder.glob("wandb/offline-run-*/*.wandb")]
        assert ids == [run.id] * (1 + run.exit_code)


def test_an_outage_does_not_cost_the_run(tmp_path, no_account):
    arguments = [*QUICK, "logger=wandb", "logger.patience_seconds=2", f"output_dir={tmp_path}/runs"]
    done = run_process("train", *arguments, env=no_account | {"WANDB_API_KEY": "a" * 40})
    assert done.status == 0, done.err
    assert "logging offline" in done.err
    (folder,) = run_folders(tmp_path / "runs")
    (path,) = folder.glob("wandb/offline-run-*/*.wandb")
    assert logged(path).summary["status"] == "finished"

"""Starting the ranks of a distributed run.

Lightning's own launcher reruns the command line on every rank, which inside a sweep replays the
sweep. Here each rank is a plain worker that is handed one resolved config.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from deferkit.core.errors import UserError
from deferkit.core.records import Record
from deferkit.runs.identity import Run
from deferkit.runs.recording import record_failure

_SECONDS_TO_WIND_DOWN = 10


def run_on_workers(run: Run, sweep: str | None, ranks: int, threads: int) -> Record:
    """Start a worker for each rank on this machine. If one fails, the others are stopped."""
    with tempfile.TemporaryDirectory(prefix="deferkit-") as scratch:
        mistake = Path(scratch) / "mistake.txt"
        job = {
            "run": asdict(run) | {"folder": str(run.folder)},
            "sweep": sweep,
            "threads": max(1, threads // ranks),
            "mistake": str(mistake),
        }
        (Path(scratch) / "job.json").write_text(json.dumps(job))
        shared = {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": _free_port()}
        workers = [
            subprocess.Popen(
                [sys.executable, "-m", "deferkit.runs.worker", f"{scratch}/job.json"],
                env={**os.environ, **shared, "RANK": str(rank), "LOCAL_RANK": str(rank)},
                # A worker exits when this pipe closes, so none outlives a killed command.
                stdin=subprocess.PIPE,
            )
            for rank in range(ranks)
        ]
        failure = _wait(workers)
        if mistake.exists():
            raise UserError(mistake.read_text(encoding="utf-8"))
    record = run.record()
    is_earlier = record is not None and record["status"] == "finished" and not run.is_finished()
    if (
        record is not None
        and not is_earlier
        and (failure is None or record["status"] == "finished")
    ):
        return record
    if failure is not None and failure[1] == 1 and record and record["status"] == "failed":
        return record
    rank, status = failure or (0, 0)
    return record_failure(run, f"Rank {rank} ended with status {status}. Run it again to go on.")


def _wait(workers: list[subprocess.Popen[bytes]]) -> tuple[int, int] | None:
    """The rank and exit status of the first worker to fail, if any does."""
    failure, deadline = None, float("inf")
    try:
        while True:
            statuses = [worker.poll() for worker in workers]
            failed = [(rank, status) for rank, status in enumerate(statuses) if status]
            if failed and failure is None:
                failure, deadline = failed[0], time.monotonic() + _SECONDS_TO_WIND_DOWN
            if None not in statuses or time.monotonic() > deadline:
                return failure
            time.sleep(0.05)
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()


def _free_port() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])

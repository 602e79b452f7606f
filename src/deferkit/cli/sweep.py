"""A sweep: plan every job, launch those with work left, and sum up."""

import os
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from deferkit.cli import slurm
from deferkit.cli.composing import HydraCommand, Job, resolved
from deferkit.cli.summary import Outcome, means_table, table
from deferkit.core.errors import UserError
from deferkit.core.hashing import digest
from deferkit.report.wording import counted
from deferkit.runs.identity import Run
from deferkit.runs.launching import complete
from deferkit.runs.receipts import reuse
from deferkit.runs.recording import rank_failures, record_failure
from deferkit.training.ranks import usable_cores

# A record or, for a job that left none, only a `status` and a `message`.
_Ending = Mapping[str, Any]


def sweep(command: HydraCommand, jobs: Sequence[Job]) -> int:
    launcher, mark = command.config.hydra.launcher, uuid.uuid4().hex
    # Both go by the job's number. A run belongs to the first job that asks for it.
    runs: dict[int, Run] = {}
    ended: dict[int, _Ending] = {}
    fingerprints: dict[str, str] = {}
    folders: set[Path] = set()
    for job in jobs:
        try:
            run = Run.of(job.config, fingerprints, mark)
            if "submitit_folder" in launcher and not run.is_finished():
                slurm.check(run, launcher)
            if run.folder not in folders:
                folders.add(run.folder)
                runs[job.number] = run
        except UserError as error:
            ended[job.number] = {"status": "refused", "message": str(error)}
    finished = [number for number, run in runs.items() if run.is_finished()]
    if runs:
        repeats = len(jobs) - len(runs) - len(ended)
        print(_plan_text(len(jobs), repeats, len(finished)), file=sys.stderr)
    name = f"sweep-{digest(sorted(folder.name for folder in folders))[:8]}"
    ended |= {number: reuse(runs[number], name) for number in finished}
    if pending := [jobs[number] for number in runs if number not in ended]:
        task = partial(_attempt, name, _threads(launcher, len(pending)), mark, len(jobs))
        ended |= _launch(command, pending, task)
    ended |= {number: _as_left(run) for number, run in runs.items() if number not in ended}

    common = set.intersection(*(set(job.overrides) for job in jobs))
    outcomes = [Outcome(_label(jobs[n], runs.get(n), common), ended[n]) for n in sorted(ended)]
    return _conclude(outcomes, sorted({str(folder.parent) for folder in folders}))


def _attempt(sweep: str, threads: int | None, mark: str, jobs: int, config: DictConfig) -> _Ending:
    """What a launcher calls, perhaps on another machine. It never raises, so the rest go on."""
    if os.environ.get("SLURM_PROCID", "0") == "0":
        print(f"job {HydraConfig.get().job.num + 1} of {jobs}", file=sys.stderr)
    try:
        return complete(Run.of(resolved(config), command=mark), sweep, threads)
    except UserError as error:
        return {"status": "refused", "message": str(error)}
    except Exception as error:
        return {"status": "unfinished", "message": f"{type(error).__name__}: {error}"}


def _plan_text(jobs: int, repeats: int, finished: int) -> str:
    text = f"The sweep has {counted(jobs, 'job')}."
    if repeats:
        text += f" Skipping {repeats} with the same settings as another."
    return text + (f" Skipping {finished} already finished." if finished else "")


def _launch(
    command: HydraCommand, jobs: list[Job], task: Callable[[DictConfig], _Ending]
) -> dict[int, _Ending]:
    try:
        endings = command.launch(jobs, task)
    except Exception as error:
        # A job that is killed outright takes the launcher's results with it.
        print(f"warning: the launcher lost a job: {str(error).strip()[:500]}", file=sys.stderr)
        if slurm.is_slurm(launcher := command.config.hydra.launcher):
            slurm.wait_for_the_rest(launcher.submitit_folder)
        return {}
    return {job.number: ending for job, ending in zip(jobs, endings, strict=True)}


def _as_left(run: Run) -> _Ending:
    record = run.record()
    if record is None and rank_failures(run.folder):
        record = record_failure(run, "")
    return record or {"status": "unfinished", "message": "It was stopped, or never started."}


def _threads(launcher: DictConfig, pending: int) -> int | None:
    """Under joblib, each job's share of the cores."""
    if "n_jobs" not in launcher:
        return None
    cores = usable_cores()
    side_by_side = launcher.n_jobs if launcher.n_jobs > 0 else cores + 1 + launcher.n_jobs
    return max(1, cores // max(1, min(side_by_side, pending)))


def _label(job: Job, run: Run | None, common: set[str]) -> str:
    """The overrides that set a job apart, less those that its method ignores."""
    config = run.config if run else {}
    own = [text for text in job.overrides if text not in common]
    heeded = [text for text in own if config.get(text.split("=")[0].split(".")[0], "") is not None]
    return " ".join(heeded or own) or "run"


def _conclude(outcomes: list[Outcome], folders: list[str]) -> int:
    counts = Counter(record["status"] for _, record in outcomes)
    messages = {record.get("message") for _, record in outcomes}
    if counts.keys() == {"refused"} and len(messages) == 1:
        raise UserError(*messages)
    print(table(outcomes))
    if means := means_table(outcomes):
        print(f"\n{means}")
    print("\n" + ", ".join(f"{count} {status}" for status, count in counts.items()) + ".")
    for label, record in outcomes:
        if record["status"] != "finished":
            stream = sys.stdout if record["status"] == "waiting" else sys.stderr
            print(f"{label} ({record['status']}): {record['message']}", file=stream)
    if counts["finished"]:
        print(f"For figures: deferkit report {' '.join(folders)}")
    if counts["failed"] or counts["unfinished"]:
        return 1
    return 2 if counts["refused"] else 0

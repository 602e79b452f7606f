"""One rank of a run that `workers.run_on_workers` started."""

import json
import os
import signal
import sys
import threading
from pathlib import Path

from deferkit.core.allocator import collect_garbage_seldom
from deferkit.core.errors import UserError
from deferkit.core.files import write_text
from deferkit.runs.identity import Run
from deferkit.runs.launching import as_a_rank


def main(job_file: Path) -> int:
    collect_garbage_seldom()
    # Ctrl-C reaches the command too, which then stops its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    job = json.loads(job_file.read_text())
    run = Run(**job["run"] | {"folder": Path(job["run"]["folder"])})
    try:
        record = as_a_rank(run, job["sweep"], job["threads"])
    except UserError as error:
        write_text(Path(job["mistake"]), str(error))
        return 2
    return int(record["status"] == "failed")


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))

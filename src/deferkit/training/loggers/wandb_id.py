"""A run's id in wandb, kept in the run's folder."""

import json
import secrets

from deferkit.core.files import write_json
from deferkit.core.records import check_format
from deferkit.training.loggers.base import LoggedRun

ID_FILE = "wandb.json"
ID_FORMAT = 1


def id_of(run: LoggedRun) -> str:
    """Random, and the same until a new `force=true` command trains the run again."""
    path = run.folder / ID_FILE
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):
        stored = None
    if isinstance(stored, dict) and "format" in stored:
        check_format(path, stored["format"], ID_FORMAT)
        if stored.get("id") and run.forced in (None, stored.get("forced")):
            return str(stored["id"])
    fresh = secrets.token_hex(8)
    write_json(path, {"format": ID_FORMAT, "id": fresh, "forced": run.forced})
    return fresh

"""Going on with a person's run from its folder alone, with no command line to give its config."""

import importlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from deferkit.core.code_digests import targets_in
from deferkit.core.errors import require
from deferkit.core.records import CONFIG_FILE, RECORD_FORMAT, check_format
from deferkit.runs.identity import Run

_USUAL = re.compile(r"(deferkit|torch\.optim|pytorch_lightning\.(callbacks|loggers))(\.\w+)+")


def persons_run(path: Path, imported: Sequence[str] = (), **expert: Any) -> Run:
    """From its folder, or the latest in an `output_dir`. `expert` are keys to set anew."""
    require(path.is_dir(), f"There is no folder {path}. Give the one that fit --ask wrote.")
    files = (
        [path / CONFIG_FILE] if (path / CONFIG_FILE).is_file() else path.glob(f"*/{CONFIG_FILE}")
    )
    found = {}
    for file in sorted(files, key=lambda each: each.stat().st_mtime_ns):
        with suppress(ValueError, KeyError, TypeError):
            stored = json.loads(file.read_text(encoding="utf-8"))
            if stored["config"]["expert"]["name"] == "person":
                found = {"file": file, **stored}
    require(found, f"{path} holds no run that asks a person. Start one with deferkit fit --ask 50.")
    check_format(found["file"], found.get("format"), RECORD_FORMAT)
    config = found["config"]
    for name in targets_in(config):
        module = name.rpartition(".")[0]
        require(
            module in imported or _is_usual(name),
            f"This run uses {name}, and deferkit never runs code that a file names. If you trust "
            f"it, pass --import {module}.",
        )
    config["expert"] |= {key: value for key, value in expert.items() if value is not None}
    return Run.of(config | {"output_dir": str(found["file"].resolve().parents[1]), "force": False})


def _is_usual(name: str) -> bool:
    """A class that one of the usual packages itself defines, and not one that it only imports."""
    module, _, member = name.rpartition(".")
    with suppress(ImportError, AttributeError):
        found = _USUAL.fullmatch(name) and getattr(importlib.import_module(module), member)
        return isinstance(found, type) and bool(_USUAL.fullmatch(f"{found.__module__}.{member}"))
    return False

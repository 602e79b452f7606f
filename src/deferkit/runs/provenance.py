"""Which code made a run, in terms that a person can look up."""

import subprocess
from pathlib import Path

from deferkit.core.code_digests import targets_in, users_files
from deferkit.core.hashing import digest
from deferkit.core.records import Code
from deferkit.runs.identity import Run


def code_record(run: Run) -> Code:
    """The commit is that of the working folder, or else of the user's parts or of deferkit."""
    files = [*users_files(targets_in(run.config)), Path(__file__)]
    code = Code(commit=None, dirty=None, digest=digest(run.code)[:16], parts=run.code)
    for folder in (
        Path.cwd(),
        *(file.parent for file in files if "site-packages" not in file.parts),
    ):
        if found := _git(folder, "rev-parse", "--show-toplevel", "HEAD"):
            root, code["commit"] = found.splitlines()
            used = [str(file) for file in files[:-1] if file.resolve().is_relative_to(root)]
            edited = _git(folder, "status", "--porcelain", "--untracked-files=no")
            # A module that was never added is as far from the commit as an edited one.
            code["dirty"] = bool(edited or (used and _git(folder, "status", "--porcelain", *used)))
            break
    return code


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    except OSError:
        return ""
    return "" if done.returncode else done.stdout.strip()

"""Running the `sh` and `python` blocks of a Markdown page, and the names that the manual covers."""

import importlib
import re
import runpy
import shlex
import sys
from pathlib import Path

from deferkit.core.files import data_cache
from tests.support import ROOT

BLOCK = re.compile(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```", re.MULTILINE | re.DOTALL)


def public_api():
    """The classes and functions that the packages on the API's page export, by current name."""
    page = (ROOT / "docs" / "reference" / "api.md").read_text()
    packages = map(importlib.import_module, re.findall(r"^::: (\S+)", page, re.MULTILINE))
    exports = (getattr(package, name) for package in packages for name in package.__all__)
    return {value.__name__: value for value in exports if callable(value)}


def blocks(page):
    found = BLOCK.findall(page.read_text())
    return [block for block in found if block[0] in ("sh", "python") or block[1]]


def expanded(word):
    return [str(path) for path in sorted(Path().glob(word))] if "*" in word else [word]


def share_stages(words):
    """Many pages train the same stages. A stage is named by all that its result depends on."""
    named = [word.partition("=")[2] for word in words if word.startswith("output_dir=")]
    own, shared = Path(*named or ["outputs"], ".stages"), data_cache() / "stages-of-pages"
    if not own.exists():
        for folder in (own.parent, shared):
            folder.mkdir(parents=True, exist_ok=True)
        own.symlink_to(shared)


def run_page(page, deferkit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    names = {}
    for language, file, text in blocks(page):
        if file:
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            Path(file).write_text(text)
        elif language == "python":
            exec(compile(text, page.name, "exec"), names)
        for line in text.replace("\\\n", " ").splitlines() if language == "sh" else ():
            words = [part for word in shlex.split(line, comments=True) for part in expanded(word)]
            if words[0] == "PYTHONPATH=.":
                sys.path.insert(0, str(tmp_path))
                words = words[1:]
            if words[0] == "python":
                runpy.run_path(str(ROOT / words[1]), run_name="__main__")
            else:
                assert words[0] == "deferkit"
                if words[1] == "train":
                    share_stages(words)
                done = deferkit(*words[1:])
                assert done.status == 0, f"{line}\n{done.err}"

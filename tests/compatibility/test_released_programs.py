"""A program written against a release keeps working.

`release-0.1.0` was taken from commit 24242ea, and is never edited. `names.txt` lists its public
names and their arguments, `conf.json` its YAML files, `manual` the code blocks of its manual, and
`methods` three of its methods, which stand for users' own.
"""

import importlib
import inspect
import json
import re
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

from tests.pages import run_page
from tests.support import QUICK, ROOT, decisions_of, run_process

RELEASE = Path(__file__).with_name("release-0.1.0")
CONF = json.loads((RELEASE / "conf.json").read_text())
LINE = re.compile(r"([\w.]+)\.(\w+)(?::(\w+))?(?:\((.*)\))?")

# The insides of a run, which no `__all__`, YAML file, page or method named.
MACHINERY = (
    "deferkit.methods.querying.learn_the_expert",
    "deferkit.runs.evaluation.learning_curve",
    "deferkit.runs.execution.",
    "deferkit.runs.person.supply.PersonSupply",
    "deferkit.runs.recipe.",
    "deferkit.runs.supply.",
)


def mismatch(line):
    module, name, member, arguments = LINE.fullmatch(line).groups()
    try:
        found = getattr(importlib.import_module(module), name)
        found = getattr(found, member) if member else found
    except (ImportError, AttributeError) as error:
        return f"{line}: {error}"
    # deferkit hands a method its one argument by position, whatever the method calls it.
    if arguments in (None, "", "bench"):
        return None
    by_place, _, by_name = (part.strip(", ") for part in arguments.partition("*"))
    by_place, by_name = (re.findall(r"\w+=?", part) for part in (by_place, by_name))
    signature = inspect.signature(found)
    own = ["self"] * ("self" in signature.parameters)
    every = [word.rstrip("=") for word in (*by_place, *by_name)]
    needed = [word for word in (*by_place, *by_name) if not word.endswith("=")]
    try:
        signature.bind(*own, **dict.fromkeys(every))
        signature.bind(*own, **dict.fromkeys(needed))
        bound = signature.bind_partial(*own, *every[: len(by_place)]).arguments
    except TypeError as error:
        return f"{line}: {error}"
    moved = [key for key, value in bound.items() if isinstance(value, str) and key != value]
    return f"{line}: {moved} changed places" if moved else None


def test_every_name_is_there_and_takes_its_arguments():
    lines = (RELEASE / "names.txt").read_text().splitlines()
    assert len(lines) > 900
    offered = [line for line in lines if not line.startswith(MACHINERY)]
    assert [*filter(None, map(mismatch, offered))] == []


def test_every_target_is_there():
    targets = set(re.findall(r'"_target_": "([\w.]+)"', json.dumps(CONF)))
    assert len(targets) > 40
    assert [*filter(None, map(mismatch, targets))] == []


def test_an_old_name_is_the_new_thing_itself():
    import deferkit.methods
    from deferkit.aliases import MOVED, current_name

    for old in MOVED:
        was, now = (
            resolve_name(name) for name in (f"deferkit.{old}", current_name(f"deferkit.{old}"))
        )
        assert was is now or inspect.ismodule(now)
    names = {}
    exec("from deferkit.methods.workbench import *", names)
    assert (
        names["Workbench"] is deferkit.methods.workbench.Workbench is deferkit.methods.TrainingSetup
    )
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("deferkit.runs.trackers.nothing")


def keys(config, prefix=""):
    found = set()
    for key, value in config.items():
        if key not in ("defaults", "ignores"):
            found |= keys(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key}
    return found


def test_every_choice_and_key_is_there():
    import yaml

    for name, released in CONF.items():
        now = yaml.safe_load((ROOT / "conf" / f"{name}.yaml").read_text())
        assert keys(released) <= keys(now), name


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(RELEASE.glob("manual/*.md")), ids=lambda page: page.name)
def test_the_released_manual_runs(page, deferkit, tmp_path, monkeypatch):
    run_page(page, deferkit, tmp_path, monkeypatch)


@pytest.mark.parametrize("asking", [["label_fraction=0.5"], ["active=random", "label_budget=10"]])
@pytest.mark.parametrize("name", ["Staged", "Triage", "LabelAware"])
def test_a_users_method_decides_as_the_one_it_copies(name, asking, outputs, monkeypatch):
    monkeypatch.syspath_prepend(RELEASE / "methods")
    method = {"LabelAware": "label_aware"}.get(name, name.lower())
    common = [*QUICK, f"method={method}", *asking, "stage_cache=false"]
    own = outputs.train(*common, f"method._target_=own_{method}.{name}")
    assert decisions_of(own) == decisions_of(outputs.train(*common))


def test_a_package_still_has_its_modules_as_attributes():
    code = (
        "import deferkit.active as a, deferkit.methods as m, deferkit.modules as n;"
        "print(a.callback.QueryCallback, m.triage.Triage, n.expert.ExpertModule)"
    )
    done = run_process("-c", code, command=[sys.executable])
    assert done.out.count("<class") == 3, done.err

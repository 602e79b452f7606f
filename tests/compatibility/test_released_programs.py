"""A program written against a release keeps working.

The folders `release-0.1.0` (commit 24242ea) and `release-0.2.0` (c2e7d35) are never edited.
`names.txt` lists a release's public names and their arguments, `conf.json` its YAML files,
`flags.json` its commands, and `manual` the code blocks of its manual. `examples` and `methods`
stand for users' own programs.
"""

import importlib
import inspect
import json
import re
import runpy
from pathlib import Path
from pkgutil import resolve_name

import pytest

from tests.pages import run_page
from tests.support import BRIEF, PYTHON, ROOT, decisions_of, run_process

RELEASE = Path(__file__).with_name("release-0.1.0")
SECOND = RELEASE.with_name("release-0.2.0")
both = pytest.mark.parametrize("release", [RELEASE, SECOND], ids=lambda path: path.name)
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


@both
def test_every_name_is_there_and_takes_its_arguments(release):
    lines = (release / "names.txt").read_text().splitlines()
    assert len(lines) > {RELEASE: 900, SECOND: 350}[release]
    offered = [line for line in lines if not line.startswith(MACHINERY)]
    assert [*filter(None, map(mismatch, offered))] == []


@both
def test_every_target_is_there(release):
    targets = set(re.findall(r'"_target_": "([\w.]+)"', (release / "conf.json").read_text()))
    assert len(targets) > 40
    assert [*filter(None, map(mismatch, targets))] == []


def test_an_old_name_is_the_new_thing_itself():
    import deferkit.methods
    from deferkit.aliases import MOVED, current_name

    for old in MOVED:
        was, now = (
            resolve_name(name) for name in (f"deferkit.{old}", current_name(f"deferkit.{old}"))
        )
        if inspect.ismodule(now) and was is not now:
            own = [name for name in vars(now) if name[0] != "_" and f"{old}.{name}" not in MOVED]
            own = [name for name in own if not inspect.ismodule(getattr(now, name))]
            assert all(getattr(was, name) is getattr(now, name) for name in own), old
        else:
            assert was is now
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


@both
def test_every_choice_and_key_is_there(release):
    import yaml

    for name, released in json.loads((release / "conf.json").read_text()).items():
        now = yaml.safe_load((ROOT / "conf" / f"{name}.yaml").read_text())
        assert keys(released) <= keys(now), name


def test_every_command_has_its_flags(deferkit, capfd):
    for command, flags in json.loads((SECOND / "flags.json").read_text()).items():
        with pytest.raises(SystemExit):
            deferkit(command, "--help")
        assert {*flags} <= {*re.findall(r"--[\w-]+", capfd.readouterr().out)}


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(SECOND.glob("examples/*.py")), ids=lambda path: path.stem)
def test_a_released_example_runs(script, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")
    assert re.search(r"team gets [89]\d\.|test_team_accuracy\D+0\.[89]", capfd.readouterr().out)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    sorted(RELEASE.parent.glob("release-*/manual/*.md")),
    ids=lambda page: f"{page.parents[1].name}-{page.stem}",
)
def test_the_released_manual_runs(page, deferkit, tmp_path, monkeypatch):
    run_page(page, deferkit, tmp_path, monkeypatch)


@pytest.mark.parametrize("asking", [["label_fraction=0.5"], ["active=random", "label_budget=10"]])
@pytest.mark.parametrize("name", ["Staged", "Triage", "LabelAware"])
def test_a_users_method_decides_as_the_one_it_copies(name, asking, outputs, monkeypatch):
    monkeypatch.syspath_prepend(RELEASE / "methods")
    method = {"LabelAware": "label_aware"}.get(name, name.lower())
    common = [*BRIEF, f"method={method}", *asking, "stage_cache=false"]
    own = outputs.train(*common, f"method._target_=own_{method}.{name}")
    assert decisions_of(own) == decisions_of(outputs.train(*common))


def test_a_package_still_has_its_modules_as_attributes():
    code = (
        "import deferkit.active as a, deferkit.methods as m, deferkit.modules as n;"
        "print(a.callback.QueryCallback, m.triage.Triage, n.expert.ExpertModule)"
    )
    done = run_process("-c", code, command=[PYTHON])
    assert done.out.count("<class") == 3, done.err

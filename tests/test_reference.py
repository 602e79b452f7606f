"""Every public name has a docstring, and the examples in those docstrings run."""

import doctest
import inspect
import re
import sys

import pytest

from tests.pages import public_api

PUBLIC = public_api()
CLASSES = [name for name, value in PUBLIC.items() if inspect.isclass(value)]
WITH_EXAMPLES = [name for name, value in PUBLIC.items() if ">>>" in (value.__doc__ or "")]


def is_ours(kind):
    return kind.__module__.startswith("deferkit.")


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_says_what_it_is(name):
    value = PUBLIC[name]
    assert value.__doc__
    # A dataclass or named tuple without a docstring is given its signature as one.
    assert not value.__doc__.startswith(f"{value.__name__}(")


@pytest.mark.parametrize("name", CLASSES)
def test_a_public_class_or_one_of_its_bases_describes_each_argument(name):
    kind = PUBLIC[name]
    maker = next(base for base in kind.__mro__ if {"__init__", "__new__"} & vars(base).keys())
    is_own = is_ours(maker) and not getattr(kind, "_is_protocol", False)
    parameters = inspect.signature(kind).parameters.values() if is_own else ()
    arguments = {each.name for each in parameters if each.kind is not each.VAR_KEYWORD}
    text = "\n".join(base.__doc__ or "" for base in kind.__mro__ if is_ours(base))
    assert not arguments - {*re.findall(r"^ +\*?(\w+): ", text, re.MULTILINE)}


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_an_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    value, report = PUBLIC[name], []
    names = dict(vars(sys.modules[value.__module__]))
    example = doctest.DocTestParser().get_doctest(value.__doc__, names, name, None, None)
    results = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert results.attempted
    assert not results.failed, "".join(report)

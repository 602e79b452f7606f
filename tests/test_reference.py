"""The public API is documented, its examples run, and docs/reference.md says the same."""

import doctest
import inspect
import sys

import pytest

from scripts import reference

PUBLIC = {name: v for names in reference.public_api().values() for name, v in names.items()}
CLASSES = [name for name, value in PUBLIC.items() if inspect.isclass(value)]
WITH_EXAMPLES = [name for name, value in PUBLIC.items() if "Example" in reference.sections(value)]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_says_what_it_is(name):
    assert reference.sections(PUBLIC[name])[""]


@pytest.mark.parametrize("name", CLASSES)
def test_a_public_class_documents_each_argument_and_has_an_example(name):
    kind = PUBLIC[name]
    arguments = {parameter.name for parameter in reference.parameters(kind)}
    assert not arguments - reference.described_arguments(kind).keys()
    assert name in WITH_EXAMPLES


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_an_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    value, report = PUBLIC[name], []
    names = dict(vars(sys.modules[value.__module__]))
    example = doctest.DocTestParser().get_doctest(value.__doc__, names, name, None, None)
    results = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert results.attempted
    assert not results.failed, "".join(report)


def test_a_subclass_takes_its_inherited_arguments_from_its_base():
    entry = reference.page().split("### CrossEntropyLoss\n")[1].split("###")[0]
    rows = [line.split("`")[1] for line in entry.splitlines() if line.startswith("| `")]
    assert rows == ["alpha", "alpha_grid", "costs"]


def test_the_page_is_current():
    is_current = reference.PAGE.read_text(encoding="utf-8") == reference.page()
    assert is_current, "Run python scripts/reference.py."

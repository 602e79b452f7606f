"""Writes docs/reference.md from the docstrings of the public API: `python scripts/reference.py`."""

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
PACKAGES = (
    "active",
    "classifiers",
    "core",
    "data",
    "deferral",
    "experts",
    "losses",
    "methods",
    "metrics",
    "modules",
    "networks",
    "policy",
    "training",
)
_HEADING = re.compile(r"^(Args|Returns|Raises|Example):$", re.MULTILINE)
_ARGUMENT = re.compile(r"^\*{0,2}(\w+): (.*(?:\n .*)*)", re.MULTILINE)
_MEMBERS = (classmethod, staticmethod, property, cached_property)
_REMARKS = ("Returns", "Raises")
_WIDTH = 100


def exports(package: str) -> dict[str, Any]:
    """The classes and functions in a package's `__all__`."""
    module = importlib.import_module(package)
    found = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    return {name: value for name, value in found.items() if callable(value)}


def public_api() -> dict[str, dict[str, Any]]:
    """By package, with each name under the first of the lower packages that has it."""
    api: dict[str, dict[str, Any]] = {}
    seen: list[Any] = []
    for package in (*(f"deferkit.{name}" for name in PACKAGES), "deferkit"):
        api[package] = {name: v for name, v in exports(package).items() if v not in seen}
        seen += api[package].values()
    return {"deferkit": api.pop("deferkit"), **api}


def sections(value: Any) -> dict[str, str]:
    """The parts of the value's own docstring by heading, with its text under ""."""
    docstring = inspect.cleandoc(value.__doc__ or "")
    # A dataclass or named tuple without a docstring is given its signature as one.
    is_generated = docstring.startswith(f"{value.__name__}(")
    text, *rest = _HEADING.split("" if is_generated else docstring)
    parts = zip(["", *rest[::2]], [text, *rest[1::2]], strict=True)
    return {heading: textwrap.dedent(part).strip() for heading, part in parts}


def parameters(value: Any) -> list[inspect.Parameter]:
    """Those of deferkit's own constructor or function, and none for a library's."""
    if inspect.isclass(value):
        maker = next(base for base in value.__mro__ if {"__init__", "__new__"} & vars(base).keys())
        if not _is_ours(maker) or getattr(value, "_is_protocol", False):
            return []
    return [p for name, p in inspect.signature(value).parameters.items() if name != "self"]


def described_arguments(value: Any) -> dict[str, str]:
    """What the docstring says of each argument, or else what the nearest base class says."""
    described: dict[str, str] = {}
    for owner in reversed(_lineage(value)):
        found = _ARGUMENT.findall(sections(owner).get("Args", ""))
        described |= {name: " ".join(text.split()) for name, text in found}
    return described


def page() -> str:
    api = public_api()
    blocks = [
        "# Reference",
        "Every public class and function. `python scripts/reference.py` writes this page from the\n"
        "docstrings. An example may use any name of the module that defines its subject.",
    ]
    for package, names in api.items():
        links = ", ".join(f"[`{name}`](#{name.lower()})" for name in exports(package))
        summary = sections(importlib.import_module(package))[""].splitlines()[0]
        blocks += [f"## {package}", summary, links]
        for name, value in names.items():
            blocks += _entry(package, name, value, api)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _entry(package: str, name: str, value: Any, api: dict[str, dict[str, Any]]) -> Iterator[str]:
    parts, described = sections(value), described_arguments(value)
    public = [each for names in api.values() for each in names.values()]
    yield f"### {name}"
    yield f"```text\n{_signature(f'{package}.{name}', value)}\n```"
    yield parts[""]
    bases = [base for base in _lineage(value)[1:] if base in public]
    if bases:
        yield f"A subclass of [`{bases[0].__name__}`](#{bases[0].__name__.lower()})."
    rows = [(p.name, described[p.name]) for p in parameters(value) if p.name in described]
    yield _table("Argument", rows)
    yield from (f"{heading}: {parts[heading]}" for heading in parts if heading in _REMARKS)
    if inspect.isclass(value):
        yield _table("Method or property", list(_members(value, bases)))
    if "Example" in parts:
        yield f"```pycon\n{parts['Example']}\n```"


def _members(kind: type, public_bases: list[type]) -> Iterator[tuple[str, str]]:
    """Each with its first line. What a public base lists, or a library calls, is left out."""
    libraries = [base for base in kind.__mro__ if not _is_ours(base)]
    members: dict[str, Any] = {}
    for owner in reversed(_lineage(kind)):
        members |= vars(owner)
    for name, member in members.items():
        is_member = inspect.isfunction(member) or isinstance(member, _MEMBERS)
        if not is_member or (name.startswith("_") and name != "__call__"):
            continue
        if any(name in dir(base) for base in public_bases):
            continue
        if not member.__doc__ and any(name in vars(base) for base in libraries):
            continue
        first = inspect.cleandoc(member.__doc__ or "").partition("\n")[0]
        bound = getattr(kind, name)
        yield (f"{name}({', '.join(_arguments(bound))})" if callable(bound) else name), first


def _signature(name: str, value: Any) -> str:
    call = f"{name}({', '.join(_arguments(value))})"
    return textwrap.fill(
        call, _WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )


def _arguments(value: Any) -> list[str]:
    shown: list[str] = []
    for parameter in parameters(value):
        if parameter.kind is parameter.KEYWORD_ONLY and not any(s[0] == "*" for s in shown):
            shown.append("*")
        text = str(parameter.replace(annotation=parameter.empty))
        # Such a default would show an address or a path, which differ from machine to machine.
        shown.append(f"{parameter.name}=…" if "<" in text else text)
    return shown


def _table(title: str, rows: list[tuple[str, str]]) -> str:
    escaped = [(name, text.replace("|", r"\|")) for name, text in rows]
    lines = [f"| `{name}` | {text} |" for name, text in escaped]
    return "\n".join([f"| {title} | Meaning |", "|---|---|", *lines]) if lines else ""


def _lineage(value: Any) -> list[Any]:
    return [*filter(_is_ours, value.__mro__)] if inspect.isclass(value) else [value]


def _is_ours(value: Any) -> bool:
    return value.__module__.startswith("deferkit.")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

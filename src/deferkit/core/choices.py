"""The YAML files that name each group's choices."""

from pathlib import Path
from typing import Any, TypeVar

import yaml

from deferkit.core.components import build
from deferkit.core.errors import require

T = TypeVar("T")


def config_folder() -> Path:
    """The copy packaged in a wheel, or else the checkout's."""
    package = Path(__file__).resolve().parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"


def chosen(group: str, choice: str | T, kind: type[T]) -> T:
    """The component with this name in a group, without Hydra. One already made passes through."""
    if isinstance(choice, kind):
        return choice
    return build(described(group, choice, f"a {kind.__name__}, or "), kind, group)


def described(group: str, choice: object, other: str = "") -> dict[str, Any]:
    """What the YAML file of a group's choice says. `other` names what else could be given."""
    files = {path.stem: path for path in sorted((config_folder() / group).glob("*.yaml"))}
    require(
        isinstance(choice, str) and choice in files,
        f"{group}={choice!r} is unknown. Give {other}one of: {', '.join(files)}.",
    )
    return yaml.safe_load(files[str(choice)].read_text(encoding="utf-8"))

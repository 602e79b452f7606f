"""Hydra's errors, as one message that names the fix."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import HydraException
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from deferkit.core.errors import UserError

_OF_THE_TRAINER = ("precision", "accelerator", "devices")


@contextmanager
def clear_messages() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            yield
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key} is needed. Add {error.full_key}=VALUE.") from error
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(_reworded(str(error))) from error
    except ValueError as error:
        # Hydra's plain ValueError for a group that is given null, a number or a mapping.
        if "Config group override" not in str(error):
            raise
        raise UserError("A group takes the name of a choice. Add --help to see them.") from error


def _reworded(message: str) -> str:
    if "To append to your config" in message and "Could not override" in message:
        key = message.split("'")[1]
        if key in _OF_THE_TRAINER:
            return f"Unknown key {key}. Did you mean trainer.{key}?"
        if key.startswith(("trainer.", "optimizer.", "scheduler.", "callbacks.", "logger.")):
            return f"Unknown key {key}. To pass on an argument that the config lacks, write +{key}."
        return (
            f"Unknown key {key}. Add --help to the command to see the keys and their values. "
            f"For a field that a part's YAML file leaves out, write +{key}."
        )
    if "Ambiguous value for argument" in message:
        given = message.split("'")[1]
        return f"{given} holds several values. Add -m to sweep over them, or put a list in [ ]."
    if "mismatched input" in message or "Exception" in message or "no viable" in message:
        first_line = message.splitlines()[0]
        return (
            f"Cannot read an override ({first_line}). Write KEY=VALUE, and quote a value that "
            "holds brackets, commas or accents twice: \"KEY='VALUE'\"."
        )
    return message.split("Config search path:")[0].strip()

"""From a policy's stored preprocessing back to something that transforms rows."""

from typing import Any

from deferkit.core.errors import UserError, require
from deferkit.preprocessing.base import PREPROCESSING_FORMAT, Preprocessor
from deferkit.preprocessing.images import ImagePreprocessor
from deferkit.preprocessing.tables.preprocessor import TablePreprocessor

__all__ = ["Preprocessor", "restore"]

_KINDS = {"table": TablePreprocessor.from_state, "images": ImagePreprocessor.from_state}


def restore(state: dict[str, Any]) -> Preprocessor:
    """`state` is a data set's `preprocessing`."""
    try:
        require(
            state["format"] in range(1, PREPROCESSING_FORMAT + 1),
            f"The stored preprocessing has format {state['format']}, and this deferkit reads up "
            f"to {PREPROCESSING_FORMAT}. Upgrade deferkit.",
        )
        return _KINDS[state["kind"]](state)
    except (KeyError, TypeError) as error:
        raise UserError(f"The stored preprocessing is damaged ({error!r}). Train again.") from error

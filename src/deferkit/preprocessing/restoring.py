"""From a policy's stored preprocessing back to something that transforms rows."""

from collections.abc import Collection
from typing import Any

from deferkit.core.errors import UserError, require
from deferkit.preprocessing.base import PREPROCESSING_FORMAT, Preprocessor
from deferkit.preprocessing.images import ImagePreprocessor
from deferkit.preprocessing.own_model import OwnModel
from deferkit.preprocessing.tables.features import Feature
from deferkit.preprocessing.tables.preprocessor import TablePreprocessor

__all__ = ["Preprocessor", "restore"]

_KINDS: dict[str, Any] = {
    "table": TablePreprocessor.from_state,
    "images": ImagePreprocessor.from_state,
    "estimator": OwnModel.from_state,
}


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


def for_storing(state: dict[str, Any] | None) -> dict[str, Any] | None:
    """A user's estimator becomes text. Any other state is plain already."""
    return OwnModel.from_state(state).stored() if state and state["kind"] == "estimator" else state


def from_storage(state: dict[str, Any] | None, trusted: Collection[str]) -> dict[str, Any] | None:
    """Undoes `for_storing`, if the estimator holds only trusted types."""
    is_estimator = state and state.get("kind") == "estimator"
    return OwnModel.from_state(state, trusted).state() if state and is_estimator else state


def features_of(state: dict[str, Any] | None) -> tuple[Feature, ...]:
    """What each input means, if the cases come from a table."""
    is_table = state is not None and state.get("kind") in ("table", "estimator")
    return getattr(restore(state), "features", ()) if state and is_table else ()


def table_of(state: dict[str, Any] | None) -> TablePreprocessor | None:
    """What reads a table's columns, alone or beside a user's estimator."""
    found = restore(state) if state and state.get("kind") in ("table", "estimator") else None
    found = found.table if isinstance(found, OwnModel) else found
    return found if isinstance(found, TablePreprocessor) else None

"""From a policy's stored preprocessing back to something that transforms rows."""

from typing import Any

from deferkit.core.errors import UserError
from deferkit.core.run_folder import check_format
from deferkit.preprocessing import PREPROCESSING_FORMAT
from deferkit.preprocessing.images import ImagePreprocessor
from deferkit.preprocessing.tables.column_encoders import Feature
from deferkit.preprocessing.tables.preprocessor import TablePreprocessor

# Each has an `id_column`, the `columns` that its `transform` needs, and a `state` of plain values.
Preprocessor = TablePreprocessor | ImagePreprocessor
_KINDS: dict[str, Any] = {"table": TablePreprocessor, "images": ImagePreprocessor}


def restore(state: dict[str, Any]) -> Preprocessor:
    """`state` is a data set's `preprocessing`."""
    try:
        check_format("The stored preprocessing", state["format"], PREPROCESSING_FORMAT)
        return _KINDS[state["kind"]].from_state(state)
    except (KeyError, TypeError) as error:
        raise UserError(f"The stored preprocessing is damaged ({error!r}). Train again.") from error


def features_of(state: dict[str, Any] | None) -> tuple[Feature, ...]:
    """What each input means, if the cases come from a table."""
    is_table = state is not None and state.get("kind") == "table"
    return TablePreprocessor.from_state(state).features if state and is_table else ()

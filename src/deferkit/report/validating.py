"""Check a record against its declared types, so that one odd file cannot stop a report."""

import sys
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic import AfterValidator, BeforeValidator, TypeAdapter, ValidationError
from typing_extensions import TypedDict, is_typeddict

from deferkit.core.errors import UserError, require
from deferkit.core.records import Record

_FINITE = AfterValidator(lambda value: value if abs(value or 0) < sys.float_info.max else None)
_TEXT = BeforeValidator(lambda value: "" if value is None else str(value))


def _lenient(kind: Any) -> Any:
    """The same type, in which any value may be missing."""
    origin, arguments = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        fields = {name: _lenient(field) for name, field in get_type_hints(kind).items()}
        blank = dict.fromkeys(fields)
        filled = BeforeValidator(lambda v: blank | (v or {}) if isinstance(v, dict | None) else v)
        return Annotated[TypedDict(kind.__name__, fields), filled]  # type: ignore[operator]
    if origin in (list, dict):
        emptied = BeforeValidator(lambda value: origin() if value is None else value)
        return Annotated[origin[tuple(map(_lenient, arguments))], emptied]
    if type(None) in arguments:
        return _lenient(arguments[0]) | None
    if kind in (int, float):
        return Annotated[int | float | None, _FINITE]
    return Annotated[str, _TEXT] if kind is str else kind


_RECORD: TypeAdapter[Record] = TypeAdapter(_lenient(Record))


def validated(record: Record) -> Record:
    """A copy with every declared key: None, or empty, where the record has no value for it."""
    try:
        whole = _RECORD.validate_python(record, strict=True)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"])).removesuffix(".int")
        raise UserError(
            f"The record is damaged: '{place}' holds the wrong kind of value."
        ) from error
    has_figures = whole["status"] != "finished" or whole["test"]
    require(has_figures, "The record says it is finished but holds no test figures.")
    return whole

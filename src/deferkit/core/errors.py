"""The errors that deferkit raises on purpose."""


class UserError(ValueError):
    """A mistake in what was asked for. The message names the cause and the fix.

    Example:
        >>> from deferkit.core import Costs
        >>> try:
        ...     Costs(fees=(-1,))
        ... except UserError as error:
        ...     print(error)
        defer_cost must be 0 or more.
    """


class TrainingError(RuntimeError):
    """A run that started and cannot go on, for a reason that needs no traceback."""


def require(condition: object, message: str) -> None:
    """Raise `UserError` unless the condition holds."""
    if not condition:
        raise UserError(message)


def reason_of(error: BaseException) -> str:
    """The first line of another library's error, to quote in a message."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__

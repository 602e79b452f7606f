"""The errors that deferkit raises on purpose, and the logger for its messages."""

import logging
import sys


class _StandardError(logging.Handler):
    """Looks the stream up for each message, since a progress bar may have replaced it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + self.format(record), file=sys.stderr, flush=True)


log = logging.getLogger("deferkit")
log.addHandler(_StandardError())
log.setLevel(log.level or logging.INFO)
log.propagate = False


class UserError(ValueError):
    """A mistake in what was asked for. The message names the cause and the fix."""


class TrainingError(RuntimeError):
    """A run that started and cannot go on, for a reason that needs no traceback."""


def require(condition: object, message: str) -> None:
    """Raise `UserError` unless the condition holds."""
    if not condition:
        raise UserError(message)


def reason_of(error: BaseException) -> str:
    """The first line of another library's error, to quote in a message."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__

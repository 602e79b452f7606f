"""Dates with the month as a word, in the languages that spreadsheets most often write."""

import re
from collections import defaultdict
from functools import cache

_LANGUAGES = "de fr es pt it nl sv da nb fi pl cs hu ro tr ru uk el id"
_ENGLISH = "january february march april may june july august september october november december"
_WORD = r"[^\W\d_]{3,}\.?"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th|er|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)(?: г\.)?(?P<time>[T ,]+\d{1,2}:\d\d.{0,24})?"
_WEEKDAY = r"(?:[^\W\d_][\w-]+\.?,? )??"
_FORMS = [
    re.compile(rf"{_WEEKDAY}{_DAY}(?: de |[ /-]?)(?P<month>{_WORD})(?: de |,?[ /-]?){_YEAR}"),
    re.compile(rf"{_WEEKDAY}(?P<month>{_WORD})[ -]{_DAY},?[ -]{_YEAR}"),
]


def named_date(text: str) -> tuple[str, int, int, str] | None:
    """The year as it is written, the month, the day, and any time."""
    for parts in filter(None, (form.fullmatch(text) for form in _FORMS)):
        if month := _month(parts["month"].rstrip(".").casefold()):
            return parts["year"], month, int(parts["day"]), parts["time"] or ""
    return None


def _month(word: str) -> int | None:
    english = (number for number, name in enumerate(_ENGLISH.split(), 1) if name.startswith(word))
    return next(english, None) or _foreign_months().get(word)


@cache
def _foreign_months() -> dict[str, int]:
    """A word that means two months in two languages is left out."""
    from babel.dates import get_month_names

    meanings = defaultdict(set, mrz={3}, mär={3})
    for language in _LANGUAGES.split():
        for names in (get_month_names(width, locale=language) for width in ("wide", "abbreviated")):
            for number, name in names.items():
                meanings[name.rstrip(".").casefold()].add(number)
    return {word: numbers.pop() for word, numbers in meanings.items() if len(numbers) == 1}

"""A row of units under the header, which is part of the layout and no case."""

import re
from collections.abc import Sequence

from deferkit.sheets.dates import is_date
from deferkit.sheets.header import PADDING, Row
from deferkit.sheets.numbers import MISSING, readings

_UNIT = re.compile(
    r"""[\[(][^"']*[\])]|[%‰#$€£¥]|°\w?|\w{1,4}/\w{1,3}|[ymd]{2,4}([-./][ymd]{2,4}){2}"""
    r"|(in )?([kcmµn]?[gmls][²³23]?|[kmg]?(wh?|b|hz|pa|v)|h|min|sec|ft|lbs?|bar|mmhg|bpm|ppm|pcs"
    r"|eur|usd|gbp|chf|jpy|cny|percent|count|(year|yr|month|week|day|hour|minute|second|unit)s?"
    r"|text|string|category|number)",
    re.I,
)
_FEWEST_TO_TELL_IDS = 3


def is_units(row: Row, below: Sequence[Row]) -> bool:
    """Whether it holds no value of any column. A case with one bad number is still a case."""
    words, units, lacks_an_id = 0, 0, False
    for place, cell in enumerate(cell.strip(PADDING) for cell in row):
        others = ["".join(other[place : place + 1]).strip(PADDING) for other in below]
        if cell.lower() in MISSING:
            is_distinct = len({*others} - {""}) == len(others) >= _FEWEST_TO_TELL_IDS
            lacks_an_id |= is_distinct and (not readings(others[0]) or _counts_up(others))
            continue
        filled = [text for text in others if text.lower() not in MISSING]
        is_measured, is_unit = 2 * sum(map(_is_value, filled)) > len(filled), _UNIT.fullmatch(cell)
        if cell[0].isdigit() or _is_value(cell) or cell in others or not (is_measured or is_unit):
            return False
        words, units = words + is_measured, units + bool(is_measured and is_unit)
    return bool(units) or words > 1 or lacks_an_id


def _is_value(text: str) -> bool:
    return bool(readings(text)) or is_date(text)


def _counts_up(texts: list[str]) -> bool:
    return all(map(str.isdecimal, texts)) and texts == sorted(texts, key=float)

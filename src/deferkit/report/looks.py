"""Each method's and strategy's colour in a report, and the marks that tell its lines apart."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.colors import to_hex

from deferkit.report.settings import ALL_ANSWERS, METHODS, Settings

Palette = Mapping[Any, str]

# Okabe and Ito's colours, which colour-blind readers can tell apart, with violet for their yellow.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5e3c99", "#333333")
_FURTHER_COLOURS = tuple(map(to_hex, matplotlib.colormaps["tab20b"](range(1, 20, 2))))
_STRATEGY_COLOURS = {
    **dict(zip(("dod", "random", "entropy", "stratified", "committee"), _COLOURS, strict=False)),
    ALL_ANSWERS: "#333333",
}
_MARKERS = "os^v<>*X"
_DASHES = ((4, 2), (1, 1.5), (5, 1.5, 1, 1.5), (8, 3), (1, 4), (4, 1, 1, 1, 1, 1), (2, 4), (2, 1))
_HATCHES = ("", "////", "....", "\\\\\\\\", "xxxx", "----", "||||", "++++")


@dataclass(frozen=True)
class Look:
    """`variant` counts the earlier entries of the legend that have this colour."""

    colour: str
    marker: str
    variant: int

    @property
    def hatch(self) -> str:
        return _HATCHES[self.variant]

    def linestyle(self, is_flat: bool) -> Any:
        """A flat line is only a reference, and is never solid."""
        position = self.variant + (is_flat and bool(self.marker))
        return (0, _DASHES[position - 1]) if position else "-"


# A baseline that a legend names once is grey, and has the same dashes in every figure.
_BASELINES = {
    "model_alone": Look("#59636e", "", 2),
    "corrected_model": Look("#9aa3ad", "", 2),
    "threshold": Look("#59636e", "", 1),
    "corrected_threshold": Look("#9aa3ad", "", 1),
    "expert_accuracy": Look("#59636e", "", 3),
}


def palette_of(among: Sequence[Settings], key: str) -> Palette:
    """For `method` or `active`, in a report of these settings.

    deferkit's own have one colour in every report. The user's take those left over.
    """
    names = [settings[key] for settings in among if settings.get(key, "none") != "none"]
    usual = _STRATEGY_COLOURS
    if key == "method":
        usual = {n: colour for n, colour in zip(METHODS, _COLOURS, strict=False) if n in names}
        names += ["threshold", "corrected_threshold"]
    others = [name for name in dict.fromkeys(names) if name not in usual]
    return usual | dict(zip(others, _spare_colours(usual), strict=False))


def looks_of(legend: Sequence[Settings], among: Sequence[Settings], key: str) -> list[Look]:
    looks, palette = [], palette_of(among, key)
    uses: Counter[str] = Counter()
    spare = _spare_colours(palette)
    for entry in legend:
        name = entry.get(key)
        if name in _BASELINES and [each.get(key) for each in legend].count(name) == 1:
            looks.append(_BASELINES[name])
            continue
        # The figure of joint minus staged has no method, and must not borrow one's colour.
        colour = palette.get(name) or next(spare)
        first_marker = list(palette).index(name) if name in palette else 0
        marker = _MARKERS[(first_marker + uses[colour]) % len(_MARKERS)]
        looks.append(Look(colour, marker, uses[colour]))
        uses[colour] += 1
    return looks


def _spare_colours(palette: Palette) -> Iterator[str]:
    # Those of deferkit's commonest methods come last.
    colours = [*_COLOURS[len(METHODS) :], *reversed(_COLOURS[: len(METHODS)]), *_FURTHER_COLOURS]
    return itertools.cycle([each for each in colours if each not in palette.values()] or colours)

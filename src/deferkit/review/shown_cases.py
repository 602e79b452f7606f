"""A data set's cases as an expert sees them, whether a person or a function."""

import base64
import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from deferkit.core.answer_store import Marks
from deferkit.core.cases import Dataset
from deferkit.core.errors import require
from deferkit.data.tables.splits import SPLITS
from deferkit.review.marks import marks_of
from deferkit.sheets.labels import canonical

_CASES_AT_ONCE = 256
_MOST_PASSES = 50
_CLASSES_TRIED = 20


class ShownCases:
    """Rows run over all three splits in order. The pool comes first, so its rows agree."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, splits = dataset, [*map(dataset.split, SPLITS)]
        self.ids = np.concatenate([cases.ids for cases in splits])
        self.rows = {case: row for row, case in enumerate(self.ids)}
        self._labels = np.concatenate([cases.labels for cases in splits])
        _require_blind_ids(dataset)

    def fields(self, ids: Sequence[str]) -> list[dict[str, Any]]:
        if self.dataset.show is not None and ids:
            return self.dataset.show(ids)
        return [self._as_it_is(self.rows[case]) for case in ids]

    def names(self) -> list[str]:
        """Of the fields that are shown."""
        return [*self.fields(self.ids[:1].tolist())[0]]

    def marks(self, ids: Sequence[str]) -> dict[str, Marks]:
        return dict(zip(ids, map(marks_of, self.fields(ids), map(self.label, ids)), strict=True))

    def label(self, case: str) -> str:
        return str(self.dataset.classes[self._labels[self.rows[case]]])

    def all_marks(self) -> Iterator[tuple[str, Marks]]:
        """Only a user's own table can have been renumbered."""
        size = max(_CASES_AT_ONCE, len(self.ids) // _MOST_PASSES)
        for start in range(0, len(self.ids) if self.dataset.show else 0, size):
            yield from self.marks(self.ids[start : start + size].tolist()).items()

    def _as_it_is(self, row: int) -> dict[str, Any]:
        """One case of a data set that has no other way to show it."""
        for cases in map(self.dataset.split, SPLITS):
            if row < len(cases):
                break
            row -= len(cases)
        inputs = cases.inputs[row]
        if inputs.ndim == 3 and inputs.dtype == np.uint8:
            return {"image": Image.fromarray(inputs.transpose(1, 2, 0).squeeze())}
        return {f"x{index}": f"{value:g}" for index, value in enumerate(inputs.ravel())}


def field_of(name: str, value: Any) -> tuple[str, str, str]:
    """The name, and either a text or a PNG in base 64."""
    if not isinstance(value, Image.Image):
        return name, str(value), ""
    buffer = io.BytesIO()
    value.convert("RGB").save(buffer, "PNG")
    return name, "", base64.b64encode(buffer.getvalue()).decode()


def _require_blind_ids(dataset: Dataset) -> None:
    """An id such as cat/54.png would show the person the label."""
    cases, names = dataset.train, [canonical(name) for name in dataset.classes]

    def named_in(case: str) -> str:
        return max((name for name in names if name in canonical(case)), key=len, default="")

    # Each class counts alike, since the common class 0 is in every id such as TX000000.
    rates = [
        np.mean([named_in(case) == names[label] for case in cases.ids[cases.labels == label][:50]])
        for label in np.unique(cases.labels)[:_CLASSES_TRIED]
    ]
    require(
        np.mean(rates) < 0.95 or len(rates) == 1,
        f"Ids such as {cases.ids[0]!r} hold the true label, and the person would see them. Give "
        "data.id a column of neutral ids.",
    )

"""Tweets with crowd workers' votes (Davidson, Warmsley, Macy and Weber, 2017; MIT licence)."""

import html
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from deferkit.core.cases import Dataset
from deferkit.core.files import PublishedFile
from deferkit.core.hashing import digest, file_digest
from deferkit.core.streams import stream
from deferkit.data.source import DataSource
from deferkit.data.tables.table import Table
from deferkit.preprocessing.encoders.files import encoder_fingerprint
from deferkit.sheets.reading import read_sheet
from deferkit.sheets.writing import write_csv

# The columns of vote counts, in the order that the column `class` numbers them.
CLASSES = ("hate_speech", "offensive_language", "neither")
_PUBLISHED = PublishedFile(
    "hatespeech", "labeled_data.csv", "t-davidson/hate-speech-and-offensive-language"
)


@dataclass(frozen=True, kw_only=True)
class HateSpeech(DataSource):
    """Tweets with crowd workers' votes on whether they are hateful, offensive or neither.

    The label is the majority vote, and the expert is one of the votes, drawn by the seed.

    Args:
        root: `labeled_data.csv` is looked for here, then in a `hatespeech` folder in or beside it.
        encoder: A pretrained text model, whose vectors take the place of the words.
    """

    root: str = "data"
    encoder: str | None = None

    def fingerprint(self) -> str:
        return digest([file_digest(self._file()), *encoder_fingerprint(self.encoder)])

    def load(self, seed: int) -> Dataset:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch) / "hatespeech.csv"
            write_table(self._file(), path, seed)
            table = Table(
                path=str(path), label="label", expert="expert", text="tweet", encoder=self.encoder
            )
            return table.load(seed)

    def _file(self) -> Path:
        return _PUBLISHED.find(self.root, "data.root")


def write_table(source: Path, target: Path, seed: int) -> int:
    """Turn the published file into the columns id, tweet, label and expert. Returns its rows."""
    sheet = read_sheet(source, expected=("tweet", "class", *CLASSES))
    votes = np.stack([sheet.numbers(name) for name in CLASSES], axis=1)
    labels = sheet.numbers("class")
    sound = ((votes >= 0) & (votes == votes.round()) & (votes < 2**31)).all(axis=1)
    sound &= (votes.sum(axis=1) > 0) & np.isin(labels, range(len(CLASSES)))
    if not len(sheet) or not sound.all():
        raise _PUBLISHED.damaged(source, "each row needs vote counts and a class from 0 to 2")
    running = votes.astype(int).cumsum(axis=1)
    drawn = stream(seed, "vote").integers(running[:, -1])
    names = np.array(CLASSES, dtype=object)
    columns = {
        "id": range(1, len(sheet) + 1),
        "tweet": map(html.unescape, sheet.text("tweet")),
        "label": names[labels.astype(int)],
        "expert": names[(running <= drawn[:, None]).sum(axis=1)],
    }
    write_csv(target, list(columns), zip(*columns.values(), strict=True))
    return len(sheet)

import shutil

import numpy as np
import pytest
from PIL import Image

from deferkit.core.errors import UserError
from deferkit.data.image_folder import ImageFolder
from deferkit.preprocessing.images import ImagePreprocessor
from deferkit.preprocessing.restoring import restore
from deferkit.sheets.reading import read_sheet
from tests.support import record_of
from tests.tables.made_up_tables import coloured_squares


@pytest.fixture
def source(tmp_path):
    table = coloured_squares(tmp_path / "first")
    return ImageFolder(path=str(table), label="label", expert="reviewer", image_size=16)


def test_pixels_in_training_and_after_a_move(source, tmp_path):
    dataset = source.load(0)
    numbers = np.array([int(case.removeprefix("case")) for case in dataset.train.ids])
    wanted = np.zeros((len(numbers), 3, 16, 16), dtype=np.uint8)
    wanted[np.arange(len(numbers)), 2 * (numbers % 2)] = (200 + numbers)[:, None, None]
    np.testing.assert_array_equal(dataset.train.inputs, wanted)
    assert dataset.show(["case3"])[0]["image"].getpixel((0, 0)) == (0, 0, 203)
    shutil.move(tmp_path / "first", tmp_path / "second")
    inputs = restore(dataset.preprocessing).transform(read_sheet(tmp_path / "second/cases.csv"))
    np.testing.assert_array_equal(inputs[numbers], wanted)


def test_the_fingerprint_covers_the_images(source):
    before = source.fingerprint(), source.case_identity(0)
    Image.new("RGB", (9, 9)).save(source.file.parent / "pictures/4.png")
    assert source.fingerprint() != before[0]
    assert source.case_identity(0) == before[1]


def test_a_damaged_or_missing_image_is_named(source):
    picture = source.file.parent / "pictures/4.png"
    picture.write_text("no image")
    with pytest.raises(UserError, match=r"row 6: 'pictures/4.png' .* cannot be read as an image"):
        source.load(0)
    picture.unlink()
    with pytest.raises(UserError, match=r"row 6: 'pictures/4.png' .* names no file"):
        source.fingerprint()


def test_deep_grey_transparent_and_rotated_images(tmp_path):
    (tmp_path / "in").mkdir()
    Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)).save(tmp_path / "in/grey.png")
    Image.new("RGBA", (8, 8), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    top_white = Image.fromarray(np.repeat(np.uint8([255, 0]), 32).reshape(8, 8))
    upside_down = Image.Exif()
    upside_down[0x0112] = 3
    top_white.save(tmp_path / "turned.png", exif=upside_down)
    (tmp_path / "new.csv").write_text("image\nin\\grey.png\nclear.png\nturned.png\n")
    pixels = ImagePreprocessor("image", None, 8).transform(read_sheet(tmp_path / "new.csv"))
    assert pixels[:, 0, 0, 0].tolist() == [100, 255, 0]


def test_the_command_learns_colours(source, outputs):
    table = [f"data.path={source.path}", "data.label=label", "data.expert=reviewer"]
    folder = outputs.train("data=image_folder", *table, "method=staged")
    assert record_of(folder)["validation"]["classifier_accuracy"] == 1

import numpy as np
import pandas as pd
import pytest

from deferkit.core.errors import UserError
from deferkit.preprocessing.restoring import restore
from deferkit.preprocessing.tables.kinds import judge
from deferkit.preprocessing.tables.preprocessor import TablePreprocessor
from deferkit.sheets.reading import Sheet, read_sheet
from tests.tables.made_up_tables import claims

COLUMNS = ["note", "city", "amount", "age"]


@pytest.fixture(scope="module")
def fitted():
    return TablePreprocessor.fit(Sheet.from_frame(claims()), COLUMNS, np.arange(100))


def test_each_feature_is_what_its_record_says(fitted):
    frame = claims()
    inputs = fitted.transform(Sheet.from_frame(frame))
    assert {feature.kind for feature in fitted.features} == {
        "number",
        "missing",
        "category",
        "word",
    }
    for feature, values in zip(fitted.features, inputs.T, strict=True):
        cells = frame[feature.column]
        if feature.kind == "number":
            seen = cells[:100]
            statistics = (seen.mean(), seen.std(ddof=0), seen.median())
            assert (feature.centre, feature.scale, feature.fill) == pytest.approx(statistics)
            wanted = (cells.fillna(feature.fill) - feature.centre) / feature.scale
        elif feature.kind == "word":
            wanted = [feature.value in text.split() for text in cells]
        else:
            wanted = cells.isna() if feature.kind == "missing" else cells == feature.value
        np.testing.assert_allclose(values, np.asarray(wanted, dtype=float), atol=1e-5)


def test_new_cases_may_differ_in_columns_and_categories(fitted):
    frame = claims(5)
    usual = fitted.transform(Sheet.from_frame(frame))
    other = frame.iloc[:, ::-1].assign(extra=1, city="Lima").rename(columns=str.upper)
    is_city = np.array([feature.column == "city" for feature in fitted.features])
    inputs = restore(fitted.state()).transform(Sheet.from_frame(other))
    np.testing.assert_array_equal(inputs, np.where(is_city, 0, usual))
    assert fitted.transform(Sheet.from_frame(frame[:0])).shape == (0, len(fitted.features))
    with pytest.raises(UserError, match="X has no column 'city'"):
        fitted.transform(Sheet.from_frame(frame.drop(columns="city")))


def test_a_row_that_was_cut_short_is_named(fitted, tmp_path):
    (tmp_path / "new.csv").write_text("note,city,amount,age\nlate,NA,1,20\nslow,Par")
    with pytest.raises(UserError, match="row 3 ends before the column 'age'"):
        fitted.transform(read_sheet(tmp_path / "new.csv"))


def test_a_state_from_a_later_version_or_damaged(fitted):
    with pytest.raises(UserError, match="Upgrade deferkit"):
        restore(fitted.state() | {"format": 99})
    with pytest.raises(UserError, match="damaged"):
        restore(fitted.state() | {"codings": [{"kind": "number", "fields": {}}]})


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1", "2.5", "NA", ""] * 10, "number"),
        ([*map(str, range(30)), "#REF!"], "number"),
        ([f"{number} kg" for number in range(30)], "number"),
        (["1", "2", "3", "4+"] * 10, "category"),
        (["01067", "80331", "10115"] * 10, "category"),
        (["New York", "San Jose", "NA"] * 10, "category"),
        (["31/01/2024", "01/02/2024"], "date"),
        ([f"A{number}X" for number in range(30)], "identifier"),
        ([f"parcel {number} came late" for number in range(30)], "text"),
        ([f"包裹{number}晚到了" for number in range(30)], "text"),
    ],
)
def test_what_a_column_is_taken_for(cells, kind):
    assert judge(Sheet.from_frame(pd.DataFrame({"x": cells})), "x") == kind


def test_a_type_can_be_overridden():
    sheet = Sheet.from_frame(pd.DataFrame({"ward": [10, 2, 10, 7]}))
    fitted = TablePreprocessor.fit(sheet, ["ward"], np.arange(4), kinds={"Ward": "category"})
    assert [feature.value for feature in fitted.features] == ["2", "7", "10"]


def test_only_the_commonest_words_are_kept():
    sheet = Sheet.from_frame(pd.DataFrame({"x": ["a B c", "a b", "A c", "b a", "d", "e"]}))
    fitted = TablePreprocessor.fit(sheet, ["x"], np.arange(6), kinds={"x": "text"}, max_words=2)
    assert [feature.value for feature in fitted.features] == ["a", "b"]

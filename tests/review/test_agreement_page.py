"""The review page takes a run with no labels through its rounds."""

import pytest

from tests.label_free.made_up_cases import cases
from tests.support import record_of, run_folders

pytestmark = pytest.mark.slow


def test_answers_on_the_page_train_and_certify_a_model(serve, tmp_path):
    table = cases(600).set_index("id")
    table[["x", "y"]].to_csv(tmp_path / "cases.csv")
    command = (
        "fit cases.csv --agreement 0.8 --classes ant,bee,cow --ask 60 -o router model=logistic"
    )
    server, given = serve(*command.split()), set()
    while (view := server.view())["state"] != "finished":
        assert view["case"] not in given
        given.add(view["case"])
        answer = {"case": view["case"], "answer": table.answer[view["case"]]}
        assert server.request("/answer", answer)[0] == 200
    found = record_of(run_folders(tmp_path / "router")[0])["agreement"]
    assert (len(given), found["answers"], found["certified"]) == (60, 20, True)

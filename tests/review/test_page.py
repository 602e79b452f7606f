"""The review page, in a real browser and by plain requests, against the real command."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support import assert_refused, record_of, rows_of, run_folders
from tests.tabular import loans

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=document.title='run'><b>bold</b> "
TABLE = loans(600).assign(region=lambda frame: MARKUP + frame["region"])
OPINION = dict(zip(TABLE["case"], TABLE["reviewer"], strict=True))
FIT = "fit loans.csv --label outcome --id case -o router model=logistic --ask"


@pytest.fixture(autouse=True)
def table(tmp_path):
    TABLE.drop(columns="reviewer").to_csv(tmp_path / "loans.csv", index=False)
    expect.set_options(timeout=120_000)


def opened(browser, server, **options):
    page = browser.new_page(**options)
    page.goto(server.address)
    return page


def shown(page, given):
    expect(page.locator("#count")).to_contain_text(f"{given} answered,")
    expect(page.locator("#case")).to_be_visible()
    return page.locator("#case").inner_text().split()[1].rstrip(".")


def ledger(tmp_path):
    (run,) = run_folders(tmp_path / "router")
    assert record_of(run)["status"] == "finished"
    return {row["id"]: row["answer"] for row in rows_of(run / "answers.csv")}


def test_fifty_answers_by_mouse_and_keyboard_end_with_a_router(serve, browser, tmp_path):
    server = serve(*FIT.split(), 50, "--question", "Lend?", "--guidance", MARKUP)
    page, given, requests = opened(browser, server), {}, []
    page.on("request", lambda request: requests.append(request.url))
    first = shown(page, 0)
    expect(page.get_by_role("heading", name="Lend?")).to_be_focused()
    assert MARKUP in page.locator("#fields").inner_text()
    assert page.locator("img, b").count() == 0
    assert "outcome" not in page.locator("main").inner_text()

    page.keyboard.press("ArrowRight")
    expect(page.locator("#case")).not_to_contain_text(first)
    passed = shown(page, 0)
    page.keyboard.press("?")
    expect(page.locator("#case")).not_to_contain_text(passed)
    while len(given) < 50:
        case = shown(page, len(given))
        assert case not in (*given, passed)
        given[case] = OPINION[case]
        if len(given) % 2:
            page.get_by_role("button", name=given[case], exact=True).click()
        else:
            page.keyboard.press({"approve": "1", "refuse": "2"}[given[case]])
        if len(given) == 7:
            shown(page, 7)
            page.get_by_role("button", name="Back").click()
            expect(page.get_by_role("button", name=given[case], pressed=True)).to_be_visible()
            given[case] = {"approve": "refuse", "refuse": "approve"}[given[case]]
            page.get_by_role("button", name=given[case], exact=True).click()
            expect(page.locator("#case")).not_to_contain_text(case)
    expect(page.locator("#router")).to_contain_text(str(tmp_path / "router"))
    expect(page.locator("#verdict")).to_contain_text("deploy")
    assert ledger(tmp_path) == given
    assert all(url.startswith(server.origin) for url in requests)
    assert server.process.wait(60) == 0


def test_ten_images_on_a_phone_with_a_search_among_many_classes(serve, browser, tmp_path):
    generator, names = np.random.default_rng(0), [f"kind {letter}" for letter in "abcdefghijkl"]
    for n in range(120):
        Image.fromarray(generator.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(
            tmp_path / f"{n}.png"
        )
    rows = "".join(f"{n}.png,{names[n % 12]}\n" for n in range(120))
    (tmp_path / "images.csv").write_text("image,kind\n" + rows)
    keys = "data=image_folder data.image_size=16 model=linear rejector=linear epochs=1"
    server = serve(*f"fit images.csv --label kind --ask 10 -o router {keys}".split())
    page, given = opened(browser, server, viewport={"width": 360, "height": 700}), {}
    for n in range(10):
        case = shown(page, n)
        assert page.get_by_role("img").bounding_box()["width"] > 250
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        given[case] = names[n]
        if n % 2:
            page.get_by_role("button", name=names[n]).click()
        else:
            page.keyboard.type(f"/d {names[n][-1]}\n")
    expect(page.locator("#router")).to_be_visible()
    assert ledger(tmp_path) == given


def test_a_kill_loses_no_answer_and_repeats_no_question(serve, tmp_path):
    given = {}
    # In mid-round, then as the next round is being chosen, and then to the end.
    for command, until in ((f"{FIT} 15", 3), ("review router", 8), (f"{FIT} 15", 15)):
        server = serve(*command.split())
        while len(given) < until:
            view = server.view()
            assert (view["case"] not in given, view["left"]) == (True, 15 - len(given))
            given[view["case"]] = OPINION[view["case"]]
            answer = {"case": view["case"], "answer": given[view["case"]]}
            assert server.request("/answer", answer)[0] == 200
        if until < 15:
            server.kill()
    assert server.view()["state"] == "finished"
    assert ledger(tmp_path) == given


def test_two_reviewers_share_a_round_and_strangers_are_refused(serve, tmp_path):
    server = serve(*FIT.split(), 10)
    first, second = server.view("one")["case"], server.view("two")["case"]
    assert first != second
    answer = {"case": first, "answer": "approve", "by": "one"}
    for headers in ({"Origin": "http://example.test"}, {"Host": "example.test"}, {"X-Token": "é"}):
        assert server.request("/answer", answer, **headers)[0] == 403
        assert server.request("/view", {"tab": "x"}, **headers)[0] == 403
    for path in ("/../loans.csv", "/static/../../loans.csv", "/%2e%2e/loans.csv", "/config.json"):
        assert server.request(path)[0] == 404
    for odd in ({"case": "99999"}, {"answer": "maybe"}, {"case": 1}):
        assert server.request("/answer", answer | odd)[0] == 400
    assert [server.request("/answer", answer)[0] for _ in range(2)] == [200, 200]
    assert server.request("/answer", answer | {"answer": "refuse", "by": "two"})[0] == 409
    assert (server.view(by="one")["mine"], server.view(by="two")["mine"]) == ([first], [])
    store = json.loads(next(tmp_path.glob("router/.answers/*.json")).read_text())
    assert (store["entries"][first]["answer"], store["by"]) == ("approve", {first: "one"})
    assert [(kept["answer"], kept["by"]) for kept in store["set_aside"]] == [("refuse", "two")]


def test_review_runs_no_code_that_a_folder_names(deferkit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert deferkit(*FIT.split(), 10, "--no-page").status == 0
    shutil.move("router", "moved")
    assert "Waiting for 5" in deferkit("review", "moved", "--no-page").out
    (config,) = tmp_path.glob("moved/*/config.json")
    stored = json.loads(config.read_text())
    for target in ("subprocess.Popen", "deferkit.core.files.Path"):
        stored["config"]["callbacks"] = {"mine": {"_target_": target}}
        config.write_text(json.dumps(stored))
        assert_refused(deferkit("review", "moved", "--no-page"), target, "--import")

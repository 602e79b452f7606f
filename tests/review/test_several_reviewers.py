"""Reviewers who share a page get different cases, and keep their own names and answers."""

import time

import pytest
from playwright.sync_api import expect

from tests.review.pages import ledger, opened, shown, store
from tests.tabular import loans

pytestmark = pytest.mark.slow

TABLE = loans(600)
OPINION = dict(zip(TABLE["case"], TABLE["reviewer"], strict=True))
FIT = ["fit", "loans.csv", "--label", "outcome", "--id", "case", "-o", "router", "model=logistic"]
ON_SCREEN = """() => document.querySelector("#asking").hidden ? null
    : document.querySelector("#case").textContent.split(" ")[1]"""


@pytest.fixture(autouse=True)
def table(tmp_path):
    TABLE.drop(columns="reviewer").to_csv(tmp_path / "loans.csv", index=False)


def approve(page, given):
    case = shown(page, given)
    page.get_by_role("button", name="approve").click()
    expect(page.locator("#case")).not_to_contain_text(case)
    return case


def test_two_browsers_answer_fifty_questions_and_never_share_a_case(serve, browser, tmp_path):
    server = serve(*FIT, "--ask", 50)
    pages, names = {name: opened(browser, server) for name in ("Ann", "Bo")}, {}
    for name, page in pages.items():
        page.get_by_label("Your name").fill(name)
    deadline = time.monotonic() + 400
    while len(names) < 50:
        assert time.monotonic() < deadline
        for name, page in pages.items():
            case = page.evaluate(ON_SCREEN)
            if case and names.get(case) != name:
                assert case not in names
                names[case] = name
                page.get_by_role("button", name=OPINION[case]).click()
            page.wait_for_timeout(50)
    for page in pages.values():
        expect(page.locator("#router")).to_be_visible()
    assert ledger(tmp_path, "reviewer") == names
    assert ({*names.values()}, store(tmp_path)["set_aside"]) == ({"Ann", "Bo"}, [])


def test_a_name_outlives_a_restart_and_stays_in_its_tab(serve, browser, tmp_path):
    server, window = serve(*FIT, "--ask", 10, "active=none"), browser.new_context()
    page = opened(window, server)
    shown(page, 0)
    page.get_by_label("Your name").fill("Zoë; B")
    names = {approve(page, 0): "Zoë; B"}
    server.kill()
    server = serve("review", "router")
    page.goto(server.address)
    expect(page.get_by_label("Your name")).to_have_value("Zoë; B")
    other = opened(window, server)
    shown(other, 1)
    expect(other.get_by_label("Your name")).to_have_value("")
    other.get_by_label("Your name").fill("Bo")
    names[approve(other, 1)] = "Bo"
    page.reload()
    names[approve(page, 2)] = "Zoë; B"
    assert store(tmp_path)["by"] == names


def test_reviewers_without_names_cannot_change_each_others_answers(serve, tmp_path):
    server = serve(*FIT, "--ask", 10, "active=none")
    case = server.view("one")["case"]
    assert server.request("/answer", {"case": case, "answer": "approve", "tab": "one"})[0] == 200
    assert (server.view("one")["mine"], server.view("two")["mine"]) == ([case], [])
    change = {"case": case, "answer": "refuse", "previous": {"value": "approve"}}
    assert server.request("/answer", change | {"tab": "two"})[0] == 409
    assert store(tmp_path)["entries"][case]["answer"] == "approve"
    assert server.request("/answer", change | {"tab": "one"})[0] == 200


def test_a_reviewer_whose_case_was_taken_over_is_told_and_sees_the_result(serve, browser, tmp_path):
    server = serve(*FIT, "--ask", 1, "active=none")
    slow = opened(browser, server)
    case = shown(slow, 0)
    quick = opened(browser, server)
    expect(quick.get_by_role("heading", name="Waiting for another reviewer")).to_be_visible()
    quick.get_by_role("button", name="Take over").click()
    assert shown(quick, 0) == case
    quick.get_by_role("button", name="approve").click()
    expect(slow.locator("#router")).to_be_visible()
    slow.wait_for_timeout(3000)
    assert f"Another reviewer has taken case {case}" in slow.get_by_role("alert").inner_text()
    assert server.request("/answer", {"case": case, "answer": "refuse", "tab": "late"})[0] == 409
    assert ledger(tmp_path) == {case: "approve"}
    assert [kept["answer"] for kept in store(tmp_path)["set_aside"]] == ["refuse"]

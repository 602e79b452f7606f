"""The curves of query strategies, and their comparison with random queries."""

import pytest

from deferkit.report.contents import gather_report, report_text
from deferkit.report.drawing import figure_of
from deferkit.report.finding import find_runs
from deferkit.report.runs import group_runs
from deferkit.report.strategies import strategy_charts
from tests.report.made_up_runs import baselines, make_run, table_data
from tests.report.test_report_charts import chart

EARLY = {10: 0.70, 20: 0.78, 40: 0.80, 80: 0.80}
LATE = {10: 0.70, 20: 0.72, 40: 0.76, 80: 0.80}


def ask(root, strategy, curve, method="joint", seed=0, budget=80, batch=5, **more):
    """One run with rounds for label_aware, and otherwise a run for each budget."""
    more["active"] = {"name": strategy, "batch": batch}
    if method == "label_aware":
        record = {"rounds": [{"answers_used": x, "system_accuracy": y} for x, y in curve.items()]}
        make_run(root, method, seed, label_budget=budget, record=record, **more)
    else:
        for x, y in curve.items():
            make_run(root, method, seed, y, label_budget=x, record=baselines(0.6, 0.65), **more)


def study(root, method="joint", random=LATE, all_answers=(0.8, 0.8)):
    for seed, shift in enumerate((-0.02, 0.02)):
        for strategy, curve in (("dod", EARLY), ("random", random)):
            ask(root, strategy, {x: y + shift for x, y in curve.items()}, method, seed)
        if all_answers:
            make_run(root, method, seed, all_answers[seed], record=baselines(0.6, 0.7))


def lines(root, name):
    return {
        line.settings["active"]: {x: round(y.mean, 6) for x, y in line.points}
        for line in chart(root, name).lines
    }


@pytest.mark.parametrize("method", ["joint", "label_aware"])
def test_rounds_and_budgets_give_the_same_curves_and_savings(tmp_path, method):
    study(tmp_path, method)
    flat = {"all answers": {None: 0.8}, "threshold": {None: 0.7}}
    assert lines(tmp_path, "query_rounds") == {"dod": EARLY, "random": LATE, **flat}
    assert lines(tmp_path, "minus_random") == {"dod": {10: 0, 20: 0.06, 40: 0.04, 80: 0}}
    [row] = table_data(tmp_path, "strategies")
    # The target is 0.79: halfway from 20 to 40 answers, and three quarters from 40 to 80.
    expected = {"area_low": 0.025, "area_high": 0.025, "answers_low": 30, "random_answers_low": 70}
    assert {name: row[name] for name in expected} == pytest.approx(expected)
    assert row["ratio_low"] == row["ratio_high"] == pytest.approx(7 / 3)


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"random": {10: 0.7, 80: 0.75}}, "over 2.6"),
        ({"all_answers": (0.8, 0.7)}, "the possible gain is within the noise"),
        ({"all_answers": (0.6, 0.6)}, "all answers lose to the threshold"),
        ({"all_answers": None}, "needs a run with active=none"),
    ],
)
def test_the_table_says_why_it_has_no_ratio(tmp_path, changes, text):
    study(tmp_path, **changes)
    assert text in report_text(gather_report([tmp_path]))
    assert table_data(tmp_path, "strategies")[0]["ratio_high"] is None


def test_the_possible_gain_is_that_of_the_best_method_on_the_same_problem(tmp_path):
    study(tmp_path)
    for seed in (0, 1):
        make_run(tmp_path, "staged", seed, 0.85, record=baselines(0.6, 0.7))
        make_run(tmp_path, "staged", seed, 0.99, record=baselines(), expert={"name": "other"})
    [row] = table_data(tmp_path, "strategies")
    assert (row["possible_gain_mean"], row["answers_low"]) == pytest.approx((0.15, 80))
    assert row["answers_high"] is None


def test_without_all_answers_the_threshold_comes_from_random_ones_alone(tmp_path):
    ask(tmp_path, "dod", EARLY)
    assert list(lines(tmp_path, "query_rounds")) == ["dod"]
    ask(tmp_path, "random", LATE)
    assert lines(tmp_path, "query_rounds")["threshold"] == {None: 0.65}


def test_the_better_threshold_is_the_reference_and_the_start_of_the_possible_gain(tmp_path):
    study(tmp_path, all_answers=None)
    record = baselines(0.6, 0.7)
    record["baselines"]["corrected_threshold"] = {"system_accuracy": 0.76}
    for seed in (0, 1):
        make_run(tmp_path, seed=seed, team=0.8, record=record)
    assert lines(tmp_path, "query_rounds")["corrected_threshold"] == {None: 0.76}
    assert table_data(tmp_path, "strategies")[0]["possible_gain_mean"] == pytest.approx(0.04)


def test_a_seed_that_stopped_early_keeps_its_last_score(tmp_path):
    ask(tmp_path, "dod", {10: 0.6, 20: 0.8}, "label_aware", budget=40)
    ask(tmp_path, "dod", {10: 0.7}, "label_aware", seed=1, budget=40)
    assert lines(tmp_path, "query_rounds") == {"dod": {10: 0.65, 20: 0.75, 40: 0.75}}


def test_only_the_seeds_and_budgets_that_both_have_are_compared(tmp_path):
    ask(tmp_path, "dod", EARLY)
    ask(tmp_path, "dod", LATE, seed=1)
    ask(tmp_path, "random", {20: 0.72, 40: 0.76})
    assert lines(tmp_path, "minus_random") == {"dod": {20: 0.06, 40: 0.04}}
    [row] = table_data(tmp_path, "strategies")
    assert (row["seeds"], row["least_budget"], row["most_budget"]) == (1, 20, 40)
    assert (row["area_mean"], row["area_low"]) == (pytest.approx(0.05), None)


def test_a_strategy_meets_the_random_queries_of_its_own_batch(tmp_path):
    for batch, random in ((5, EARLY), (10, LATE)):
        ask(tmp_path, "dod", EARLY, batch=batch)
        ask(tmp_path, "random", random, batch=batch)
    areas = {row["active.batch"]: row["area_mean"] for row in table_data(tmp_path, "strategies")}
    assert areas == pytest.approx({5: 0, 10: 0.025})


def test_the_first_releases_rounds_count_only_for_the_method_that_they_describe(tmp_path):
    record = {"rounds": [{"answers_used": x, "system_accuracy": 0.9} for x in (10, 20)]}
    for method in ("joint", "label_aware"):
        make_run(tmp_path, method, label_budget=20, active={"name": "dod"}, record=record)
    rows = chart(tmp_path, "query_rounds").data()
    found = [(row["method"], row["answers_used"], row["system_accuracy_mean"]) for row in rows]
    assert found == [("joint", 20, 0.8), ("label_aware", 10, 0.9), ("label_aware", 20, 0.9)]


@pytest.mark.parametrize("counts", [(10, 20), (20,)], ids=["every round", "the last round"])
def test_the_expert_model_has_a_curve_where_rounds_record_it(tmp_path, counts):
    ask(tmp_path, "dod", {10: 0.7, 20: 0.8})
    assert lines(tmp_path, "expert_model") == {}
    runs, _ = find_runs([tmp_path])
    for run in runs:
        own = [count * run.settings["label_budget"] // 20 for count in counts]
        run.record["rounds"] = [{"answers_used": x, "expert_model_accuracy": x / 25} for x in own]
    [line] = strategy_charts(group_runs(runs))[-1].lines
    assert [(x, y.mean) for x, y in line.points] == [(10, 0.4), (20, 0.8)]


def drawn(root, name):
    return figure_of(chart(root, name), gather_report([root]).settings)


def colours(figure):
    [key] = figure.legends
    return {t.get_text(): h.get_color() for t, h in zip(key.texts, key.legend_handles, strict=True)}


def test_each_method_has_a_panel_and_each_strategy_one_colour(tmp_path):
    for method in ("joint", "label_aware"):
        study(tmp_path, method)
        ask(tmp_path, "mine", EARLY, method)
    curves = drawn(tmp_path, "query_rounds")
    assert [axes.get_title("left") for axes in curves.axes] == ["joint", "label_aware"]
    assert len(set(colours(curves).values())) == 5
    assert colours(drawn(tmp_path, "minus_random")).items() < colours(curves).items()


def test_the_band_round_a_difference_is_its_t_interval(tmp_path):
    for seed, team in enumerate((0.71, 0.72, 0.73)):
        ask(tmp_path, "dod", {10: team, 20: team}, seed=seed)
        ask(tmp_path, "random", {10: 0.7, 20: 0.7}, seed=seed)
    [axes] = drawn(tmp_path, "minus_random").axes
    assert 3 <= axes.get_ylim()[1] < 4
    [band] = axes.collections
    heights = band.get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == pytest.approx((-0.484, 4.484), abs=0.001)

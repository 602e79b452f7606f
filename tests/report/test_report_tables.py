"""Which runs are averaged or paired, and what the tables say of them."""

import re
import statistics

import numpy as np
import pytest
from scipy.stats import ttest_rel

from deferkit.cli import summary
from deferkit.core.run_folder import read_record, write_record
from deferkit.report.contents import gather_report
from deferkit.report.settings import shared_settings
from deferkit.report.summary import summarise
from deferkit.report.wording import setting_phrases
from tests.report.made_up_runs import baselines, code, make_run, table_data


def table(root, name="comparison"):
    return gather_report([root]).tables[name]


def setting_columns(root):
    header = table(root).header
    return header[: header.index("Seeds")]


def test_mean_and_spread_over_seeds(tmp_path):
    accuracies = [0.7, 0.75, 0.86]
    for seed, accuracy in enumerate(accuracies):
        make_run(tmp_path, seed=seed, team=accuracy)
    [row] = table_data(tmp_path)
    assert row["system_accuracy_mean"] == pytest.approx(statistics.mean(accuracies))
    assert row["system_accuracy_sd"] == pytest.approx(statistics.stdev(accuracies))
    assert table(tmp_path).rows[0]["Team"].text == "77.0 ± 8.2"


def test_paths_and_logging_are_not_factors(tmp_path):
    make_run(tmp_path)
    make_run(
        tmp_path / "elsewhere",
        seed=1,
        stage_cache=False,
        force=True,
        baselines=False,
        logger={"name": "wandb", "project": "p"},
        trainer={"name": "quiet", "threads": 4, "progress": False, "checkpoint_seconds": 5},
        data={
            "name": "digits",
            "root": "a",
            "path": "b",
            "download": False,
            "_target_": "moved.Digits",
        },
        expert={"name": "class_subset", "k": 5, "root": "c", "ignores": ["d"]},
    )
    assert [row["seeds"] for row in table_data(tmp_path)] == [2]


@pytest.mark.parametrize(
    ("change", "column"),
    [
        ({"data_fingerprint": "other"}, "data_fingerprint"),
        ({"record": {"versions": {"deferkit": "0.2.0"}}}, "version"),
        ({"record": {"distillation": {"agreement": 0.9}}}, "student"),
        ({"max_defer": 0.2}, "max_defer"),
        ({"defer_cost": [0.1, 0.2]}, "defer_cost"),
        ({"expert": {"name": "class_subset", "k": 3}}, "expert.k"),
        ({"a_later_key": 3}, "a_later_key"),
    ],
)
def test_any_other_difference_keeps_runs_apart_and_is_shown(tmp_path, change, column):
    make_run(tmp_path)
    make_run(tmp_path, seed=1, **change)
    assert [row["seeds"] for row in table_data(tmp_path)] == [1, 1]
    assert set(setting_columns(tmp_path)) == {"method", column}


@pytest.mark.parametrize(
    ("part", "column"), [("deferkit", "code"), ("loss", "loss.code"), ("method", "method.code")]
)
def test_runs_made_with_edited_code_are_not_averaged(tmp_path, part, column):
    make_run(tmp_path, team=0.924, record=code(**{part: "a" * 64}))
    make_run(tmp_path, seed=1, team=0.579, record=code(**{part: "b" * 64}))
    assert set(setting_columns(tmp_path)) == {"method", column}
    shown = [(row[column].text, row["Team"].text) for row in table(tmp_path).rows]
    assert shown == [("aaaaaaaa", "92.4"), ("bbbbbbbb", "57.9")]


def test_two_classes_under_one_name_are_not_averaged(tmp_path):
    for seed, target in enumerate(["torch.optim.Adam", "torch.optim.RMSprop"]):
        make_run(tmp_path, seed=seed, record=code(), optimizer={"name": "x", "_target_": target})
    assert setting_columns(tmp_path) == ["method", "optimizer._target_"]


def test_the_code_of_a_loss_needs_no_column_and_bars_no_pair(tmp_path):
    make_run(tmp_path, "joint", team=0.8, record=code(loss="a" * 64, logger="b" * 64))
    make_run(tmp_path, "staged", team=0.7, record=code(logger="c" * 64))
    assert setting_columns(tmp_path) == ["method"]
    [row] = table_data(tmp_path, "paired_differences")
    assert row["difference_mean"] == pytest.approx(0.1)


def test_sub_keys_show_only_when_the_name_does_not_determine_them(tmp_path):
    for channels in (20, 3):
        make_run(tmp_path, model={"name": f"cnn-{channels}", "channels": channels})
    assert setting_columns(tmp_path) == ["method", "model"]
    assert [row["model"] for row in table_data(tmp_path)] == ["cnn-3", "cnn-20"]
    for width in (4, 8):
        make_run(tmp_path, model={"name": "mlp", "width": width})
    assert setting_columns(tmp_path) == ["method", "model", "model.width"]


def test_an_ignored_key_does_not_count_as_varying(tmp_path):
    make_run(tmp_path, "joint")
    make_run(tmp_path, "staged")
    assert setting_columns(tmp_path) == ["method"]


def test_a_method_can_declare_further_ignored_keys(tmp_path):
    make_run(tmp_path, "joint", knob=1)
    staged = make_run(tmp_path, "staged", knob=None)
    assert setting_columns(tmp_path) == ["method", "knob"]
    record = read_record(staged)
    record["config"]["method"]["ignores"] = ["knob"]
    write_record(staged, record)
    assert setting_columns(tmp_path) == ["method"]


def test_few_answers_and_warnings_are_stated(tmp_path):
    make_run(tmp_path, "staged", test={"answered_cases": 30}, record={"warnings": ["Not random."]})
    make_run(tmp_path, "staged", seed=1, team=None, test={"answered_cases": 30})
    comparison = table(tmp_path)
    [row] = comparison.rows
    assert (row["Team"].text, row["Team"].detail) == ("80.0", "1 of 2 seeds")
    assert row["Test cases answered"].text == "30 of 400"
    assert (row["Warnings"].text, comparison.notes) == ("[1]", ["[1] Not random."])


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(0.01, 0.05, "better"), (-0.05, -0.01, "worse"), (0.0, 0.05, "no clear difference")],
)
def test_a_single_run_gets_a_verdict(tmp_path, low, high, verdict):
    gain = {"estimate": (low + high) / 2, "low": low, "high": high}
    intervals = {"level": 0.95, "gain_over_classifier": gain}
    make_run(tmp_path, "staged", record={"intervals": intervals})
    [row] = table(tmp_path, "intervals").rows
    assert row["Against the model alone"].text == verdict
    assert row["Against the expert alone"].text == "not enough answers to tell"


GAINS = {
    "level": 0.95,
    "gain_over_classifier": {"estimate": 0.18, "low": 0.16, "high": 0.2},
    "gain_over_threshold": {"estimate": -0.03, "low": -0.05, "high": -0.01},
}
NEGLECTED = {"classifier_accuracy": 0.36}


def test_a_gain_from_the_correction_is_not_credited_to_the_team(tmp_path):
    record = baselines(0.6, 0.7)
    corrected = baselines(0.79, 0.7)["baselines"]
    record["baselines"] |= {
        "corrected_model": corrected["model_alone"],
        "corrected_threshold": corrected["threshold"],
    }
    small = {"estimate": 0.01, "low": -0.01, "high": 0.03}
    record["intervals"] = {**GAINS, "gain_over_corrected_model": small}
    record["steps"] = [{"name": "correction", "gain": GAINS["gain_over_classifier"]}]
    make_run(tmp_path, "label_aware", record=record)
    [row], [verdicts] = table(tmp_path).rows, table(tmp_path, "intervals").rows
    assert (row["Model alone"].text, row["Corrected model"].text) == ("60.0", "79.0")
    assert "Corrected threshold" not in row
    assert verdicts["Against both models"].text == "no clear difference"
    assert verdicts["Against both models"].detail.startswith("Corrected model: +1.0")
    assert "corrected model" in table(tmp_path, "intervals").notes[0]


@pytest.mark.parametrize("better", ["threshold", "corrected_threshold"])
def test_each_threshold_has_one_name_and_the_claim_is_against_the_better(tmp_path, better):
    results = {"threshold": 0.887, "corrected_threshold": 0.887, better: 0.966}
    record = baselines(0.6) | {"intervals": {"level": 0.95, "gain_over_classifier": around(0.287)}}
    for name, result in results.items():
        record["baselines"][name] = {"system_accuracy": result}
        record["intervals"][f"gain_over_{name}"] = around(0.887 - result)
    stored = read_record(make_run(tmp_path, "label_aware", team=0.887, record=record))
    assert stored["verdict"]["action"] == better
    [row], [verdicts] = table(tmp_path).rows, table(tmp_path, "intervals").rows
    header, line = summary.table([summary.Outcome("run", stored)]).splitlines()
    printed = dict(zip(re.split(r"\s\s+", header.strip()), line.split(), strict=True))
    for name, title in (("threshold", "Threshold"), ("corrected_threshold", "Corrected threshold")):
        assert row[title].text == printed[title.lower()].rstrip("%") == f"{100 * results[name]:.1f}"
        if name == better:
            claim = verdicts["Against both thresholds"].full_text
            assert claim == f"worse ({title}: -7.9, from -8.9 to -6.9)"


def around(gain):
    return {"estimate": gain, "low": gain - 0.01, "high": gain + 0.01}


def test_a_team_is_judged_against_its_baselines(tmp_path):
    make_run(tmp_path, test=NEGLECTED, record={**baselines(0.485, 0.7), "intervals": GAINS})
    for name in ("comparison", "runs"):
        [row] = table(tmp_path, name).rows
        assert (row["Model alone"].text, row["Threshold"].text) == ("48.5", "70.0")
        assert "Own classifier" not in row
    [data] = table_data(tmp_path)
    names = ("classifier_accuracy", "model_alone", "threshold", "threshold_coverage")
    assert [data[f"{name}_mean"] for name in names] == [0.36, 0.485, 0.7, 0.9]
    [row] = table(tmp_path, "intervals").rows
    assert row["Against the model alone"].text == "better"
    assert row["Against the threshold"].text == "worse"


@pytest.mark.parametrize(
    ("method", "record", "is_ordinary"),
    [
        ("staged", {}, True),
        ("label_aware", {}, True),
        ("selective", {"baselines": None}, True),
        ("joint", {}, False),
        ("triage", {"baselines": None}, False),
        ("mine", {}, False),
        ("staged", {"distillation": {"agreement": 0.9}}, False),
    ],
)
def test_only_an_ordinary_classifier_stands_for_the_model_alone(
    tmp_path, method, record, is_ordinary
):
    make_run(tmp_path, method, test=NEGLECTED, record={**record, "intervals": GAINS})
    tables = gather_report([tmp_path]).tables
    [figures], [verdicts] = tables["comparison"].rows, tables["intervals"].rows
    shown = (figures["Model alone"].text, verdicts["Against the model alone"].text)
    assert shown == (("36.0", "better") if is_ordinary else ("–", "no baseline"))
    [data] = tables["runs"].data
    stored = (data["model_alone"], data["gain_over_model_alone_estimate"])
    assert stored == ((0.36, 0.18) if is_ordinary else (None, None))
    if not is_ordinary:
        assert figures["Own classifier"].text == "36.0"
        assert verdicts["Against its own classifier"].text == "better"


def test_an_own_classifier_is_not_averaged_into_the_model_alone(tmp_path):
    make_run(tmp_path, test=NEGLECTED, record=baselines(0.485))
    make_run(tmp_path, seed=1, test=NEGLECTED, baselines=False)
    cell = table(tmp_path).rows[0]["Model alone"]
    assert (cell.text, cell.detail) == ("48.5", "1 of 2 seeds")


def test_a_run_that_stopped_early_shows_the_epochs_that_it_trained(tmp_path):
    for method, seed, trained in [("joint", 0, 100), ("staged", 0, 37), ("staged", 1, 12)]:
        stages = [
            {"name": "classifier", "epochs": trained, "planned_epochs": 100},
            {"name": "expert", "epochs": 100, "planned_epochs": 100},
        ]
        make_run(tmp_path, method, seed, epochs=100, record={"stages": stages})
    make_run(tmp_path, "triage", epochs=100)
    report = gather_report([tmp_path])
    comparison, runs = report.tables["comparison"], report.tables["runs"]
    shown = [row["Epochs trained"].text for row in comparison.rows]
    assert shown == ["as planned", "classifier 12–37 of 100", "–"]
    assert runs.rows[1]["Epochs trained"].text == "classifier 37 of 100"
    assert [row["epochs_trained"] for row in runs.data] == [200, 137, 112, None]
    assert "planned epochs=100" in setting_phrases(shared_settings(report.settings))
    assert "2 stopped before the planned epochs" in report.tally


def seeds_of(root, method, teams, **overrides):
    for seed, team in enumerate(teams):
        make_run(root, method, seed, team, **overrides)


def leads(root, name="comparison", title="Team"):
    return [row[title].is_lead for row in table(root, name).rows]


# With 3 differences whose deviation is 0.01, t(2) = 4.303 asks for a mean of 0.0248.
@pytest.mark.parametrize(
    ("rival", "is_lead"),
    [([0.585, 0.775, 0.865], True), ([0.586, 0.776, 0.866], False), ([0.1], False)],
)
def test_bold_marks_a_lead_that_the_paired_seeds_support_in_both_tables(tmp_path, rival, is_lead):
    seeds_of(tmp_path, "joint", rival)
    seeds_of(tmp_path, "staged", [0.6, 0.8, 0.9])
    seeds_of(tmp_path, "triage", [0.2, 0.41])
    assert leads(tmp_path) == [False, is_lead, False]
    assert leads(tmp_path, "paired_differences", "Joint − staged") == [is_lead]


def test_a_lead_within_the_noise_is_called_so_with_its_interval_and_p_value(tmp_path):
    joint, staged = [0.62, 0.79, 0.95], [0.6, 0.8, 0.9]
    seeds_of(tmp_path, "joint", joint)
    seeds_of(tmp_path, "staged", staged)
    assert [row["Team"].detail for row in table(tmp_path).rows] == ["lead within the noise", ""]
    pairs, expected = table(tmp_path, "paired_differences"), ttest_rel(joint, staged)
    found = [pairs.data[0][f"difference_{part}"] for part in ("low", "high", "p")]
    assert found == pytest.approx([*expected.confidence_interval(), expected.pvalue])
    assert pairs.rows[0]["95% interval"].full_text == "-5.5 to +9.5 (within the noise)"
    assert pairs.rows[0]["p"].text == f"{expected.pvalue:.3f}"


def leads_over_the_thresholds(root, plain, corrected):
    for seed, gains in enumerate(zip(plain, corrected, strict=True)):
        record = baselines() | {"intervals": {"level": 0.95}}
        for name, gain in zip(("threshold", "corrected_threshold"), gains, strict=True):
            record["baselines"][name] = {"system_accuracy": 0.8 - gain}
            record["intervals"][f"gain_over_{name}"] = around(gain)
        make_run(root, seed=seed, record=record)
    return table(root, "intervals").rows[0]["Against both thresholds"]


def test_several_seeds_are_judged_against_the_better_threshold_by_a_paired_test(tmp_path):
    cell = leads_over_the_thresholds(tmp_path, [0.1, 0.11, 0.12], [0.02, -0.01, 0.05])
    p = ttest_rel([0.02, -0.01, 0.05], [0, 0, 0]).pvalue
    assert cell.text == "no clear difference"
    assert cell.detail == f"Corrected threshold: +2.0, from -5.5 to +9.5, p={p:.3f}"


def test_records_with_no_corrected_baselines_are_judged_against_the_plain_ones(tmp_path):
    seeds_of(tmp_path, "joint", [0.8, 0.8], record={**baselines(), "intervals": GAINS})
    [row] = table(tmp_path, "intervals").rows
    assert (row["Against the model alone"].text, row["Against the threshold"].text) == (
        "better",
        "worse",
    )


def test_seeds_that_happen_to_agree_do_not_make_a_lead_certain(tmp_path):
    cell = leads_over_the_thresholds(tmp_path, [0.002, 0.002], [0.1, 0.1])
    assert cell.full_text == "no clear difference (Threshold: +0.2, from -0.8 to +1.2)"


def test_seeds_that_happen_to_agree_make_nothing_bold(tmp_path):
    seeds_of(tmp_path, "joint", [289 / 449, 296 / 449])
    seeds_of(tmp_path, "staged", [290 / 449, 297 / 449])
    assert leads(tmp_path) == [False, False]
    assert leads(tmp_path, "paired_differences", "Joint − staged") == [False]
    [row] = table(tmp_path, "paired_differences").rows
    assert row["95% interval"].full_text == "– (equal in every seed)"


def test_agreement_shows_its_sample_and_nothing_that_holds_by_definition(tmp_path):
    found = {"target": 0.95, "certified": True, "kept": 0.6}
    calibration = {"error": 0, "bins": [{"predicted": 1, "observed": 1, "cases": 400}]}
    rivals = {"expert": {"name": "expert", "result": 1, "gain": around(-0.04)}}
    verdict = {"action": "router", "text": "Deploy it.", "comparisons": rivals}
    record = {"intervals": GAINS, "verdict": verdict, "calibration": calibration}
    make_run(tmp_path / "one", "selective", record=record | {"agreement": found})
    report = gather_report([tmp_path])
    comparison = report.tables["comparison"]
    assert "Expert alone" not in comparison.header
    assert "Against the expert alone" not in report.tables["intervals"].header
    assert comparison.rows[0]["Cases in the sample"].text == "400"
    assert "Model alone too" in comparison.notes[0]
    assert [chart.lines for chart in report.charts if chart.name == "reliability"] == [[]]

    make_run(tmp_path / "other", "staged", record=record)
    rows = table(tmp_path, "intervals").rows
    cells = {row["method"].text: row["Against the expert alone"].text for row in rows}
    assert cells == {"selective": "–", "staged": "worse"}


def test_a_mean_over_fewer_seeds_than_its_neighbours_says_so(tmp_path):
    loads = {"loads": [{"load": 0.1, "team": around(0.8)}]}
    seeds_of(tmp_path, "joint", [0.6, 0.7, 0.8], record=loads)
    seeds_of(tmp_path, "staged", [0.9, 0.8], record=loads)
    assert [row["Seeds"].text for row in table(tmp_path).rows] == ["3", "only 2 of 3"]
    details = [row["10% reviewed"].detail for row in table(tmp_path, "loads").rows]
    assert details == ["", "2 of 3 seeds"]
    records = [read_record(folder) for folder in sorted(tmp_path.iterdir())]
    outcomes = [summary.Outcome(each["config"]["method"]["name"], each) for each in records]
    outcomes.append(summary.Outcome("staged", {"status": "unfinished"}))
    lines = summary.means_table(outcomes).splitlines()
    assert [line.endswith("only 2 of 3") for line in lines[1:]] == [False, True]


def test_the_review_rates_have_each_rules_own_and_name_the_corrected_model(tmp_path):
    steps = [
        {"name": "correction", "deferral_rate": 0, "gain": around(0.1)},
        {"name": "threshold", "deferral_rate": 0.15, "result": around(0.77)},
    ]
    loads = [{"load": 0, "team": around(0.7), "threshold": around(0.7)}]
    intervals = {"level": 0.95, "system_accuracy": around(0.8)}
    make_run(tmp_path, record={"steps": steps, "loads": loads, "intervals": intervals})
    rates = table(tmp_path, "loads")
    assert [[cell.text for cell in row.values()][1:] for row in rates.rows] == [
        ["Corrected threshold", "15.0", "77.0", "70.0"],
        ["Router", "40.0", "80.0", "70.0"],
    ]
    assert "the corrected model" in rates.notes[0]


def test_the_curve_area_is_explained_where_it_is_shown(tmp_path):
    make_run(tmp_path, test={"curve_area": 0.75})
    assert "area under team accuracy against coverage" in table(tmp_path).notes[0]


def test_rows_that_share_no_seed_are_not_compared(tmp_path):
    seeds_of(tmp_path, "joint", [0.9, 0.91])
    for seed in (2, 3):
        make_run(tmp_path, "staged", seed, 0.2)
    assert leads(tmp_path) == [False, False]


def test_a_lead_is_judged_as_scipy_judges_it():
    differences = np.random.default_rng(0).normal(0.02, 0.015, (100, 4))
    expected = (ttest_rel(differences, 0 * differences, axis=1).pvalue < 0.05).tolist()
    assert 10 < sum(expected) < 90
    assert [summarise(each).sign != 0 for each in differences] == expected


@pytest.mark.parametrize("change", [{"data": {"name": "cifar10"}}, {"max_defer": 0.1}])
def test_a_row_on_another_problem_is_no_rival(tmp_path, change):
    seeds_of(tmp_path, "joint", [0.9, 0.91])
    seeds_of(tmp_path, "staged", [0.2, 0.21], **change)
    assert leads(tmp_path) == [False, False]


# With 3 differences whose deviation is 0.01, t(2) = 4.303 asks for a mean of 0.0248.
@pytest.mark.parametrize(("mean", "is_lead"), [(0.025, True), (-0.025, True), (0.024, False)])
def test_a_paired_difference_is_bold_when_it_is_clear_of_zero(tmp_path, mean, is_lead):
    seeds_of(tmp_path, "staged", [0.2, 0.5, 0.8])
    seeds_of(tmp_path, "joint", [0.19 + mean, 0.5 + mean, 0.81 + mean])
    assert leads(tmp_path, "paired_differences", "Joint − staged") == [is_lead]


def test_differences_are_paired_by_seed_with_every_alpha(tmp_path):
    for seed, accuracy in [(0, 0.5), (1, 0.7), (2, 0.1)]:
        make_run(tmp_path, "staged", seed, accuracy)
    for alpha, seed, accuracy in [(0, 0, 0.52), (0, 1, 0.74), (0, 3, 0.99), (1, 1, 0.6)]:
        make_run(tmp_path, "joint", seed, accuracy, alpha=alpha)
    rows = table_data(tmp_path, "paired_differences")
    assert [(row["alpha"], row["difference_seeds"]) for row in rows] == [(0, 2), (1, 1)]
    assert [row["difference_mean"] for row in rows] == pytest.approx([0.03, -0.1])
    assert rows[0]["difference_sd"] == pytest.approx(statistics.stdev([0.02, 0.04]))


@pytest.mark.parametrize(
    "change",
    [
        {"max_defer": 0.2},
        {"cost_matrix": [[0, 1], [5, 0]]},
        {"label_budget": 50},
        {"trainer": {"name": "cpu", "gradient_clip_val": 1}},
        {"data_fingerprint": "other"},
    ],
)
def test_runs_under_other_conditions_are_not_paired(tmp_path, change):
    make_run(tmp_path, "staged")
    make_run(tmp_path, "joint", **change)
    assert table_data(tmp_path, "paired_differences") == []


def test_experts_are_listed_only_when_there_are_several(tmp_path):
    make_run(tmp_path, "staged", record={"by_expert": [{"expert": "only", "cases": 9}]})
    for seed, cases in enumerate([10, 30]):
        experts = [{"expert": "Ann", "cases": cases}, {"expert": "Bo", "cases": 5, "accuracy": 1}]
        make_run(tmp_path, seed=seed, record={"by_expert": experts})
    found = [
        (row["expert_name"], row["cases_mean"], row["accuracy_mean"])
        for row in table_data(tmp_path, "experts")
    ]
    assert found == [("Ann", 20, None), ("Bo", 5, 1)]


def test_a_student_shows_its_figures_and_rules(tmp_path):
    rules = "if x < 3:\n  defer"
    make_run(tmp_path, name="s", record={"distillation": {"agreement": 0.9, "rules": rules}})
    report = gather_report([tmp_path])
    [row] = report.tables["students"].data
    assert (row["figure"], row["value_mean"], report.rules) == ("agreement", 0.9, [("s", rules)])

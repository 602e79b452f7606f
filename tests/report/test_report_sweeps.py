"""A sweep's results as a data frame, and as a figure against any of its keys."""

import itertools

import numpy as np
import pytest

import deferkit
from deferkit.cli.main import main
from deferkit.core.errors import UserError
from deferkit.report.contents import gather_report
from deferkit.report.drawing import figure_of
from tests.report.made_up_runs import baselines, make_run
from tests.report.test_report_charts import mlp, points
from tests.report.test_report_command import read_csv


def mine(root, lam, seed=0, team=0.8, **more):
    """A run of the user's own module."""
    name = f"mine-{lam}-{seed}-{len(list(root.iterdir()))}"
    folder = make_run(root, "module", seed, team, name=name, **more)
    path = folder / "result.json"
    own = f'"name": "module", "module": {{"lam": {lam}}}'
    path.write_text(path.read_text().replace('"name": "module"', own))


def drawn(root, key, metric="system_accuracy"):
    report = gather_report([root], x=[key], y=metric)
    return figure_of(report.charts[0], report.settings)


def test_the_frame_has_a_row_for_each_run_and_the_reports_means(tmp_path):
    draws = np.random.default_rng(0)
    sweep = list(itertools.product(("joint", "staged"), (2, 8), range(3)))
    teams = draws.random(len(sweep)).tolist()
    for (method, width, seed), team in zip(sweep, teams, strict=True):
        make_run(tmp_path, method, seed, team, model=mlp(width), record=baselines(draws.random()))
    make_run(tmp_path, name="broken", record={"status": "failed"})
    with pytest.warns(UserWarning, match=r"broken \(failed\)"):
        frame = deferkit.load_results(str(tmp_path))
    keys = ["method.name", "model.width"]
    assert list(frame[[*keys, "seed"]].itertuples(index=False, name=None)) == sweep
    assert frame["test.system_accuracy"].tolist() == teams
    assert frame["loss.name"].isna().tolist() == [method == "staged" for method, _, _ in sweep]
    assert "max_defer" in frame
    assert not {"loss", "coverage_curve", "config"} & set(frame)
    report = gather_report([tmp_path])
    for rows in (report.tables["comparison"].data, report.charts[3].data()):
        for name, column in (("system_accuracy", "test"), ("model_alone", "baselines.model_alone")):
            groups = frame.groupby(keys)[f"{column}.system_accuracy"]
            assert [row[f"{name}_mean"] for row in rows] == pytest.approx(groups.mean().tolist())
            assert [row[f"{name}_sd"] for row in rows] == pytest.approx(groups.std().tolist())


def test_the_frame_of_rounds_has_a_row_for_each_with_its_runs_config(tmp_path):
    make_run(tmp_path)
    for seed in (0, 1):
        rounds = [{"round": n, "answers_used": 5 * n, "system_accuracy": n / 4} for n in (1, 2)]
        make_run(tmp_path, "label_aware", seed, active={"name": "dod"}, record={"rounds": rounds})
    frame = deferkit.load_results(tmp_path, rounds=True)
    found = frame[["active.name", "seed", "round", "answers_used", "system_accuracy"]]
    assert found.values.tolist() == [["dod", s, n, 5 * n, n / 4] for s in (0, 1) for n in (1, 2)]


def test_the_users_own_key_gets_a_line_a_band_and_the_baselines(tmp_path):
    record = baselines(0.6, 0.7)
    record["baselines"]["corrected_threshold"] = {"system_accuracy": 0.65}
    for seed, shift in enumerate((-0.01, 0.01)):
        make_run(tmp_path, "joint", seed, 0.75, record=record)
        for lam, team in ((0.1, 0.8), (1, 0.9)):
            mine(tmp_path, lam, seed, team + shift, record=record)
    figure = drawn(tmp_path, "+method.module.lam")
    [axes] = figure.axes
    assert [line.get_ydata()[0] for line in axes.lines] == pytest.approx([75, 80, 60, 70, 55])
    labels = [text.get_text() for text in figure.legends[0].texts]
    assert labels == ["joint", "module", "model alone", "threshold", "expert alone"]
    [band] = axes.collections
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(90 + 2**0.5)

    assert main(["report", str(tmp_path), "--x", "method.module.lam"]) == 0
    assert (tmp_path / "report_files/against_method_module_lam.pdf").is_file()
    rows = read_csv(tmp_path / "report_files/against_method_module_lam.csv")
    assert [row["method.module.lam"] for row in rows] == ["", "0.1", "1"]


def test_a_key_that_moves_the_baselines_gets_panels_with_their_own(tmp_path):
    for width, fraction in itertools.product((2, 8), (0.5, 1)):
        record = baselines(width / 10)
        make_run(tmp_path, model=mlp(width), label_fraction=fraction, record=record)
    panels = drawn(tmp_path, "label_fraction").axes
    assert [axes.lines[1].get_ydata().tolist() for axes in panels] == [[20, 20], [80, 80]]


def test_named_networks_lie_on_one_line_by_their_names_or_their_channels(tmp_path):
    for channels in (20, 3):
        model = {"name": f"cnn-{channels}", "channels": channels, "hidden": [10 * channels]}
        make_run(tmp_path, team=channels / 100, model=model, rejector=model)
    assert points(tmp_path, "width") == [(3, 0.03, 1), (20, 0.2, 1)]
    [axes] = drawn(tmp_path, "model.name").axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["cnn-3", "cnn-20"]
    assert axes.lines[0].get_xydata().tolist() == [[0, 3], [1, 20]]


def test_zero_has_a_place_beside_values_that_span_decades(tmp_path):
    for decay in (0, 1e-4, 1e-3, 1e-2):
        make_run(tmp_path, weight_decay=decay)
    [axes] = drawn(tmp_path, "weight_decay").axes
    gaps = np.diff(axes.transData.transform(axes.lines[0].get_xydata())[:, 0])
    assert gaps.min() > 0.8 * gaps.max()


def test_any_column_of_the_frame_can_be_the_metric(tmp_path):
    for epochs in (1, 2):
        make_run(tmp_path, epochs=epochs, record={"timings": {"total": 3.5 * epochs}})
    for metric, expected in (("timings.total", [3.5, 7]), ("test.coverage", [60, 60])):
        [line] = drawn(tmp_path, "epochs", metric).axes[0].lines
        assert line.get_ydata().tolist() == expected
    with pytest.raises(UserError, match="--y: no run with epochs has a number for 'acuracy'"):
        drawn(tmp_path, "epochs", "acuracy")


def test_a_point_from_fewer_seeds_than_any_other_is_hollow_and_has_no_band(tmp_path):
    for epochs, seeds in ((1, 2), (2, 2), (3, 1)):
        make_run(tmp_path, "staged", team=0.9, epochs=epochs)
        for seed in range(seeds):
            make_run(tmp_path, "joint", seed, 0.5 + seed / 10, epochs=epochs)
    figure = drawn(tmp_path, "epochs", "test.system_accuracy")
    [axes] = figure.axes
    hollow = [line.get_xydata().tolist() for line in axes.lines if line.get_mfc() == "white"]
    assert hollow[:2] == [[[3, 50]], [[1, 90], [2, 90], [3, 90]]]
    [band] = axes.collections
    assert band.get_paths()[0].vertices[:, 0].max() == 2
    assert "fewer than 2 seeds" in figure.get_supxlabel()

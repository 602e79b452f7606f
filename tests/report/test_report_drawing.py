"""Colours, marks and axes, read back from the drawn figures."""

import itertools

import numpy as np
import pytest

from deferkit.report.contents import gather_report
from deferkit.report.drawing import figure_of
from deferkit.report.looks import palette_of
from tests.report.made_up_runs import make_run, write_metrics

CURVE = {"coverage_curve": [{"coverage": x, "system_accuracy": 0.7} for x in (0, 1)]}


def drawn(root, name):
    report = gather_report([root])
    chart = next(chart for chart in report.charts if chart.name == name)
    return figure_of(chart, report.settings)


def legend(root, name):
    [key] = drawn(root, name).legends
    lines = dict(zip((text.get_text() for text in key.texts), key.legend_handles, strict=True))
    return {name: line for name, line in lines.items() if not name.endswith(" alone")}


def test_a_method_keeps_its_colour_and_its_variants_differ_in_their_marks(tmp_path):
    make_run(tmp_path, "another", record=CURVE)
    for method in ("staged", "mine"):
        for fraction in (0.5, 1):
            make_run(tmp_path, method, label_fraction=fraction, record=CURVE)
    once, twice = legend(tmp_path, "label_fraction"), legend(tmp_path, "coverage")
    assert len({line.get_color() for line in once.values()}) == 3
    for method in ("staged", "mine"):
        half, whole = (twice[f"{method}, label_fraction={fraction}"] for fraction in (0.5, 1))
        assert half.get_color() == whole.get_color() == once[method].get_color()
        assert half.get_marker() != whole.get_marker()
        assert half.get_linestyle() != whole.get_linestyle()


def test_lines_of_no_single_method_borrow_no_methods_colour(tmp_path):
    for method, width, fraction in itertools.product(("joint", "staged"), (2, 4), (0.5, 1)):
        make_run(tmp_path, method, label_fraction=fraction, model={"name": "mlp", "width": width})
    differences, methods = (
        {line.get_color() for line in legend(tmp_path, name).values()}
        for name in ("joint_minus_staged", "label_fraction")
    )
    assert (len(differences), len(methods), differences & methods) == (2, 2, set())


def test_many_methods_have_a_colour_each():
    methods = ["triage", *(f"mine{number}" for number in range(12)), "joint"]
    palette = palette_of([{"method": name} for name in methods], "method")
    assert len({palette[name] for name in methods}) == 14


@pytest.mark.parametrize(
    ("fractions", "ratio", "label"),
    [((0.2, 0.3, 1), 7, "Label fraction"), ((0.001, 0.01, 1), 2, "Label fraction (log scale)")],
)
def test_a_numeric_axis_is_to_scale_and_alike_in_all_panels(tmp_path, fractions, ratio, label):
    for data, own in [("a", fractions), ("b", fractions[1:])]:
        for fraction in own:
            make_run(tmp_path, label_fraction=fraction, data={"name": data})
    first, second = drawn(tmp_path, "label_fraction").axes
    assert first.get_xlim() == second.get_xlim()
    gaps = np.diff(first.transData.transform(first.lines[0].get_xydata())[:, 0])
    assert gaps[1] / gaps[0] == pytest.approx(ratio)
    assert first.get_xlabel() == label


def test_a_loss_is_drawn_in_its_own_unit(tmp_path):
    write_metrics(make_run(tmp_path), {"a": [2.5, 0.5]})
    [axes] = drawn(tmp_path, "train_loss").axes
    assert axes.lines[0].get_xydata().tolist() == [[1, 2.5], [2, 0.5]]

"""Paired differences from the setting that `--baseline` names."""

import statistics

import pytest

from deferkit.core.errors import UserError
from deferkit.report.contents import gather_report
from tests.report.made_up_runs import code, make_run


def differences(root, baseline):
    return gather_report([root], baseline).tables["baseline_differences"]


def test_a_run_is_paired_by_its_seed_and_other_settings(tmp_path):
    scores = {("staged", 1): [0.5, 0.7, 0.1], ("staged", 2): [0.9], ("joint", 1): [0.52, 0.74]}
    scores |= {("joint", 2): [0.8, 0.3], ("joint", 3): [0.99]}
    for (method, epochs), teams in scores.items():
        for seed, team in enumerate(teams):
            make_run(tmp_path, method, seed, team, epochs=epochs)
    table = differences(tmp_path, "method=staged")
    assert [(row["epochs"], row["difference_seeds"]) for row in table.data] == [(1, 2), (2, 1)]
    assert [row["difference_mean"] for row in table.data] == pytest.approx([0.03, -0.1])
    assert table.data[0]["difference_sd"] == pytest.approx(statistics.stdev([0.02, 0.04]))
    assert table.notes == ["1 setting had no counterpart to be paired with."]


def cnn(channels):
    return {"model": {"name": f"cnn-{channels}", "channels": channels}}


@pytest.mark.parametrize(
    ("baseline", "reference", "other"),
    [
        ("learning_rate=1e-3", {"learning_rate": 0.001}, {"learning_rate": 0.1}),
        ("alpha=auto", {}, {"alpha": 0}),
        ("augment=false", {"augment": False}, {"augment": True}),
        ("defer_cost=[0, 1]", {"defer_cost": [0, 1]}, {}),
        ("max_defer=null", {}, {"max_defer": 0.2}),
        ("trainer.gradient_clip_val=null", {}, {"trainer": {"gradient_clip_val": 1}}),
        ("model=mlp", {}, cnn(4)),
        ("model.channels=4", cnn(4), cnn(20)),
        ("model.width=8", {}, {"model": {"name": "mlp", "width": 2}}),
        ("label_fraction=1", {}, {"label_budget": 50}),
        ("active=none", {}, {"active": {"name": "dod", "batch": 5}}),
        ("data=digits", {}, {"data": {"name": "cifar10"}, "data_fingerprint": "other"}),
        ("loss.code=aaaaaaaa", {"record": code(loss="a" * 64)}, {"record": code(loss="b" * 64)}),
    ],
)
def test_any_setting_can_be_the_baseline(tmp_path, baseline, reference, other):
    make_run(tmp_path, team=0.5, **reference)
    make_run(tmp_path, team=0.75, **other)
    [row] = differences(tmp_path, baseline).data
    assert row["difference_mean"] == 0.25
    assert baseline.partition("=")[0] in row


def test_a_row_says_which_of_several_baselines_it_is_against(tmp_path):
    make_run(tmp_path, "staged", team=0.75)
    for alpha, team in [(0, 0.5), (1, 1.0)]:
        make_run(tmp_path, "joint", team=team, alpha=alpha)
    rows = differences(tmp_path, "method=joint").data
    assert [(row["baseline.alpha"], row["difference_mean"]) for row in rows] == [
        (0, 0.25),
        (1, -0.25),
    ]


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        ("metod=staged", r"'metod' is no setting .* vary: method, epochs\.$"),
        ("seed=0", "'seed' is no setting"),
        ("method=stagd", r"no run has method=stagd\. Its values: joint, staged\.$"),
        ("method=staged", "differ only in method"),
    ],
)
def test_a_baseline_that_gives_no_difference_is_refused(tmp_path, baseline, message):
    make_run(tmp_path, "joint", epochs=1)
    make_run(tmp_path, "staged", epochs=2)
    with pytest.raises(UserError, match=message):
        differences(tmp_path, baseline)

"""scripts/real_people, and the script that builds its tables, on made-up files."""

import json
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest

from scripts import real_people, real_people_tables
from tests.support import record_of, run_folders


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_a_trial_gets_the_models_answer_to_the_same_photograph_at_the_same_level(tmp_path):
    head = "subj,object_response,category,condition,imagename"
    write(
        tmp_path / "raw-data/humans/noise-experiment/a.csv",
        f"{head}\nsubject-02,na,cat,0.10,1_s02_0.10_cat_10_n01_7.JPEG\n"
        "subject-02,cat,cat,0.20,2_s02_0.20_cat_10_n01_7.JPEG\n",
    )
    for network, answer in (("resnet152", "dog"), ("vgg19", "oven")):
        write(
            tmp_path / f"raw-data/TF/noise-experiment/noise_{network}_session_1.csv",
            f"{head},highest_prob_16,entropy_16\nx,{answer},cat,0.10,9_dnn_n01_7.png,0.5,1.25\n",
        )
    assert real_people_tables.observers(tmp_path).to_csv(index=False).splitlines()[1:] == [
        "n01_7/noise:0.10,n01_7,noise,noise:0.10,cat,dog,0.5,1.25,noise-02,"
    ]


def test_only_questions_that_every_model_was_asked_alike_are_kept(tmp_path):
    (tmp_path / "eval_results").mkdir()
    for number, model in enumerate(real_people_tables.MODELS):
        asked = {1: "Why\n so?", 2: f"Wording {number}"}
        entries = [
            {"question_id": case, "category": "law", "question": text, "answer": "A"}
            | {"pred": "B" if number else None}
            for case, text in asked.items()
        ]
        with zipfile.ZipFile(tmp_path / f"eval_results/model_outputs_{model}_5shots.zip", "w") as z:
            z.writestr("outputs.json", json.dumps([*entries, "other"]))
    (row,) = real_people_tables.mmlu_pro(tmp_path).to_numpy().tolist()
    assert row == [1, "law", "Why so?", "A", "no answer", *"BBBBBB"]


@pytest.mark.slow
def test_a_built_table_is_studied_and_each_gain_is_over_the_step_before(
    tmp_path, monkeypatch, capsys
):
    generator, clone = np.random.default_rng(0), tmp_path / "clone"
    chances = generator.random((200, 2))
    truth = generator.random(chances.shape) < chances**3
    write(clone / "data/attributes.csv", "age,sex\n" + "50,F\n" * 200)
    for name in ("gold_standard", *real_people_tables.READERS):
        wrong = generator.random(truth.shape) < (0 if name == "gold_standard" else 0.15)
        marks = pd.DataFrame((truth ^ wrong).astype(int), columns=["SB", "AF"])
        write(clone / f"data/annotations/{name}.csv", marks.to_csv(index=False))
    (clone / "dnn_predicts").mkdir()
    np.save(clone / "dnn_predicts/model.npy", chances)

    monkeypatch.setattr(sys, "argv", ["", "ecg", str(clone), str(tmp_path)])
    real_people_tables.main()
    built = pd.read_csv(tmp_path / "ecg/findings.csv").query("finding == 'AF'")
    assert built["p_present"].tolist() == pytest.approx(chances[:, 1], abs=1e-6)
    assert (built["label"] == "present").tolist() == truth[:, 1].tolist()

    options = ["--splits", "2", "--jobs", "1", "-o", str(tmp_path / "runs")]
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path), *options])
    real_people.main()
    row = next(line for line in capsys.readouterr().out.splitlines() if "Electro" in line)
    printed = [float(cell.split()[0]) for cell in row.split("|")[6:-1]]
    steps = [
        [
            *map(record["baselines"].get, ("threshold", "corrected_threshold")),
            record["test"],
            record["combining"],
        ]
        for record in map(record_of, run_folders(tmp_path / "runs"))
        if record["config"]["max_defer"] is None
    ]
    means = 100 * np.mean([[step["system_accuracy"] for step in run] for run in steps], axis=0)
    assert printed == pytest.approx([means[0], *np.diff(means)], abs=0.006)

"""Builds three tables for scripts/real_people from clones of their public repositories.

observers  github.com/rgeirhos/generalisation-humans-DNNs (Geirhos et al., 2018; CC BY 4.0)
ecg        github.com/antonior92/automatic-ecg-diagnosis (Ribeiro et al., 2020; MIT)
mmlu_pro   github.com/TIGER-AI-Lab/MMLU-Pro (Wang et al., 2024; Apache-2.0)
"""

import argparse
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from deferkit.core.files import atomic_path

READERS = ("cardiology_residents", "emergency_residents", "medical_students")
MODELS = (
    "Meta-Llama-3_1-8B-Instruct",
    "Meta-Llama-3_1-70B-Instruct",
    "Phi-3-mini-4k-instruct",
    "DeepSeek-Coder-V2",
    "Qwen1.5-110B",
    "Mixtral-8x7B-Instruct-v0.1",
    "jamba-1.5-large",
)


def observers(clone: Path) -> pd.DataFrame:
    """A row for each trial whose photograph and distortion ResNet-152 was also shown."""
    people = _trials(clone, "humans/*-experiment/*.csv")
    model = _trials(clone, "TF/*-experiment/*_resnet152_*.csv").drop_duplicates("case")
    trials = people.merge(
        model[["case", "object_response", "highest_prob_16", "entropy_16"]],
        on="case",
        suffixes=("", "_model"),
    )
    return trials[["case", "image", "distortion", "level"]].assign(
        label=trials["category"],
        model_answer=trials["object_response_model"],
        model_confidence=trials["highest_prob_16"].astype(float).round(5),
        model_entropy=trials["entropy_16"].astype(float).round(4),
        observer=trials["distortion"] + trials["subj"].str.removeprefix("subject"),
        answer=trials["object_response"].replace("na", None),
    )


def _trials(clone: Path, pattern: str) -> pd.DataFrame:
    paths = sorted((clone / "raw-data").glob(pattern))
    if not paths:
        raise FileNotFoundError(f"No file matches {clone / 'raw-data' / pattern}")
    trials = pd.concat(
        pd.read_csv(path, dtype=str).assign(distortion=path.parent.name[: -len("-experiment")])
        for path in paths
    )
    trials["image"] = trials["imagename"].str.extract(r"(n\d+_\d+)\.\w+$", expand=False)
    trials["level"] = trials["distortion"] + ":" + trials["condition"]
    return trials.assign(case=trials["image"] + "/" + trials["level"])


def ecg(clone: Path) -> pd.DataFrame:
    """A row for each of six findings in each exam. The label is the cardiologists' consensus."""
    files = {"label": "gold_standard", **{name: name for name in READERS}}
    marks = {key: pd.read_csv(clone / f"data/annotations/{n}.csv") for key, n in files.items()}
    findings = marks["label"].columns
    exams = pd.read_csv(clone / "data/attributes.csv").rename_axis("exam").reset_index()
    table = exams.merge(pd.Series(findings, name="finding"), how="cross")
    table.insert(0, "case", table["exam"].astype(str) + "-" + table["finding"])
    table["p_present"] = np.load(clone / "dnn_predicts/model.npy").ravel().astype(float).round(6)
    for column, marked in marks.items():
        table[column] = np.where(marked[findings].to_numpy().ravel(), "present", "absent")
    return table.sort_values(["exam", "finding"])


def mmlu_pro(clone: Path) -> pd.DataFrame:
    """A row for each question that every model was asked in the same words."""
    table, *others = (_outputs(clone, model) for model in MODELS)
    for other in others:
        table = table.merge(other.drop(columns="subject"), on=["case", "question", "label"])
    return table.assign(question=table["question"].str.replace(r"\s+", " ", regex=True).str[:300])


def _outputs(clone: Path, model: str) -> pd.DataFrame:
    with zipfile.ZipFile(clone / f"eval_results/model_outputs_{model}_5shots.zip") as archive:
        entries = json.loads(archive.read(archive.namelist()[0]))
    # One of the files has stray strings among its questions.
    outputs = pd.DataFrame(entry for entry in entries if isinstance(entry, dict))
    names = {"question_id": "case", "category": "subject", "question": "question"}
    names |= {"answer": "label", "pred": model}
    return outputs[list(names)].rename(columns=names).fillna({model: "no answer"})


TABLES = {
    "observers": (observers, "trials.csv"),
    "ecg": (ecg, "findings.csv"),
    "mmlu_pro": (mmlu_pro, "answers.parquet"),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("name", choices=TABLES)
    parser.add_argument("clone", type=Path, help="the repository's folder")
    parser.add_argument("data", type=Path, metavar="DATA", help="the table goes in DATA/NAME")
    options = parser.parse_args()
    build, file = TABLES[options.name]
    try:
        table = build(options.clone)
    except FileNotFoundError as error:
        parser.error(f"{error}. Give a clone of the repository that --help names.")
    path = options.data / options.name / file
    with atomic_path(path) as scratch:
        (table.to_csv if path.suffix == ".csv" else table.to_parquet)(scratch, index=False)
    print(f"Wrote {len(table):,} rows to {path}")


if __name__ == "__main__":
    main()

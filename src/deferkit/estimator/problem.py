"""From a caller's cases, labels and answers to a problem that `build_policy` takes."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from deferkit.core.answers import Answers
from deferkit.core.cases import Cases, Dataset
from deferkit.data.splitting import check_shares, numbered_ids, stratified_rows
from deferkit.estimator import inputs, own_estimator
from deferkit.methods import AnswerSource, Recipe
from deferkit.networks import Given
from deferkit.preprocessing.tables.preprocessor import IDENTIFIER, TablePreprocessor


def classes_for(model: Any, y: Any) -> np.ndarray:
    """A fitted model may know classes that these cases lack."""
    classes, known = inputs.classes_of(y), getattr(model, "classes_", None)
    is_wider = known is not None and set(classes.tolist()) < set(np.asarray(known).tolist())
    return np.sort(np.array(np.asarray(known).tolist())) if is_wider else classes


def problem_of(
    X: Any, y: Any, expert: Any, model: Any, validation_share: float, recipe: Recipe
) -> tuple[Dataset, AnswerSource, np.ndarray, Recipe]:
    """The cases, answers and recipe in deferkit's terms, and where in X each pool row is."""
    check_shares(validation_share)
    estimator = own_estimator.estimator_for(model, recipe.model, X)
    cases: Any = None
    if estimator is None:
        cases = inputs.as_images(X) if inputs.is_images(X) else inputs.as_sheet(X)
    names, count, seed = classes_for(model, y), own_estimator.count_of(X), recipe.settings.seed
    classes = tuple(map(str, names.tolist()))
    labels = inputs.as_labels(y, classes, count)
    answers = Answers.from_columns(inputs.as_answers(expert, classes, count).T)
    train, validation = stratified_rows(labels, (validation_share,), seed)
    state = None
    if estimator is not None:
        own, cases = own_estimator.fitted_with_features(
            estimator,
            X,
            names,
            labels,
            train,
            seed,
            train_only=recipe.settings.max_error is not None,
        )
        state, recipe = own.state(), replace(recipe, model=Given())
    elif not isinstance(cases, np.ndarray):
        preprocessor = TablePreprocessor.fit(cases, cases.names, train)
        for name, reason in preprocessor.left_out.items():
            if reason == IDENTIFIER:
                warnings.warn(f"The column {name!r} is left out: it is {reason}.", stacklevel=3)
        preprocessor = preprocessor.with_profile(cases, train, validation)
        cases, state = preprocessor.transform(cases), preprocessor.state()
    whole = Cases(numbered_ids(len(labels)), cases, labels)
    splits = whole.take(train), whole.take(validation), whole.take(slice(0))
    positions = np.concatenate([train, validation])
    source = AnswerSource(answers.take(positions), inputs.expert_names(expert))
    dataset = Dataset(*splits, classes, preprocessing=state, given_logits=estimator is not None)
    return dataset, source, positions, recipe

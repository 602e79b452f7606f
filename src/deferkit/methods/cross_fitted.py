"""A cross-fitted model turns a problem into one whose classifier is given."""

from dataclasses import replace

import numpy as np

from deferkit import parallel
from deferkit.classifiers.tabular import CrossFit, CrossFitted
from deferkit.core.cases import Dataset
from deferkit.core.errors import require
from deferkit.core.task import Task
from deferkit.methods.recipe import Recipe
from deferkit.networks import Given
from deferkit.training.progress import tell


def cross_fitted(dataset: Dataset, recipe: Recipe) -> tuple[Dataset, Recipe, CrossFit | None]:
    """Any other model leaves both as they are. The test cases are not touched."""
    model, train, validation = recipe.model, dataset.train, dataset.validation
    if not isinstance(model, CrossFitted):
        return dataset, recipe, None
    require(not recipe.settings.augment, "augment=true needs a network as the model. Turn it off.")
    task = Task.of(dataset, ())
    model.body(task)

    def fit() -> CrossFit:
        inputs = np.concatenate([train.inputs, validation.inputs])
        labels = np.concatenate([train.labels, validation.labels])
        require(np.ptp(labels), "Every training case has the same label. Add other cases.")
        groups = None if train.groups is None else np.append(train.groups, validation.groups)  # type: ignore[arg-type]
        if recipe.hardware.progress:
            tell(f"model: cross-validating {' and '.join(model.kinds)}")
        return model.cross_fit(task, inputs, labels, groups, recipe.settings.seed)

    fitted = parallel.from_first_rank(fit)
    given = replace(
        dataset,
        train=replace(train, inputs=fitted.inputs[: len(train)]),
        validation=replace(validation, inputs=fitted.inputs[len(train) :]),
        given_logits=True,
    )
    return given, replace(recipe, model=Given()), fitted

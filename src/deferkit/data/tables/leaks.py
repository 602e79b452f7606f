"""Finding a column that gives the label away."""

import warnings

import numpy as np

from deferkit.preprocessing.tables.preprocessor import TablePreprocessor

_ROWS_TRIED = 4000
# With fewer cases outside the largest class, a column can be right by luck.
_FEWEST_MINORITY_CASES = 8
# A leak makes at most this share of the errors of always guessing the largest class.
_ERRORS_LEFT = 0.03


def leaking_columns(
    preprocessor: TablePreprocessor, inputs: np.ndarray, labels: np.ndarray
) -> dict[str, float]:
    """The columns from which a small tree predicts unseen training rows, with its accuracy."""
    from sklearn.tree import DecisionTreeClassifier

    # Every other case of each class goes to each half.
    rows = np.argsort(labels, kind="stable")[:: 1 + len(labels) // _ROWS_TRIED]
    inputs, labels = inputs[rows], labels[rows]
    counts = np.bincount(labels)
    minority = len(labels) - counts.max()
    if minority < _FEWEST_MINORITY_CASES:
        return {}
    tree = DecisionTreeClassifier(max_leaf_nodes=2 * len(counts) + 4, random_state=0)
    even, odd = slice(0, None, 2), slice(1, None, 2)
    leaks = {}
    for coding, span in zip(preprocessor.codings, preprocessor.spans, strict=True):
        if preprocessor.features[span.start].kind == "embedding":
            continue
        errors = 0
        for known, unseen in ((even, odd), (odd, even)):
            if errors <= _ERRORS_LEFT * minority:
                with warnings.catch_warnings(action="ignore", category=UserWarning):
                    tree.fit(inputs[known, span], labels[known])
                errors += int(np.sum(tree.predict(inputs[unseen, span]) != labels[unseen]))
        if errors <= _ERRORS_LEFT * minority:
            leaks[coding.column] = 1 - errors / len(labels)
    return leaks

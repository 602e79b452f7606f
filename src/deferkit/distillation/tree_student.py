"""A depth-limited decision tree that predicts or defers at each leaf."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from deferkit.core.cases import KEPT, Dataset
from deferkit.deferral.rule import RouterOutput, Rule
from deferkit.distillation.rules import feature_at, readable_threshold
from deferkit.policy.policy import Policy
from deferkit.policy.routing import table_features
from deferkit.policy.tree import TreeScorer
from deferkit.preprocessing.tables.column_encoders import Feature

_MOST_CASES = 100_000
_SMALLEST_LEAF = 5
_RANDOMISED_TREES = 12


class _Lessons(NamedTuple):
    """What a policy says about cases. A teacher's are all that the tree learns from."""

    probabilities: np.ndarray
    output: RouterOutput[np.ndarray]
    # For each case, a class to predict or, counting on from K, an expert to defer to.
    actions: np.ndarray
    # (N, K + E): what the policy expects each action to save, against its own prediction.
    worth: np.ndarray


def tree_student(teacher: Policy, dataset: Dataset, depth: int) -> Policy:
    """Greedy trees are poor at small depths, so several are grown and the least regretted kept."""
    step = -(-len(dataset.train) // _MOST_CASES)
    inputs, held_out = np.asarray(dataset.train.inputs[::step]), dataset.validation.inputs
    lessons, worth = _lessons(teacher, inputs), _lessons(teacher, held_out).worth
    flat = inputs.reshape(len(inputs), -1).astype(np.float32, copy=False)
    # Fees and limits are in the leaves, but a batch may fill a leaf more than training did.
    own = teacher.rule
    rule = Rule(own.costs, costs_in_loss=True, max_defer=own.max_defer, capacity=own.capacity)
    students = []
    for tree in _grow(flat, lessons, depth):
        scorer = TreeScorer(teacher.task, int(tree.node_count), depth)
        _fill_branches(scorer, tree, flat, table_features(teacher))
        _fill_leaves(scorer, tree.apply(flat), own, lessons)
        students.append(Policy(scorer, rule))
    rows = np.arange(len(held_out))
    return max(students, key=lambda each: worth[rows, _lessons(each, held_out).actions].mean())


def _lessons(policy: Policy, inputs: np.ndarray) -> _Lessons:
    rule, output, probabilities = policy.rule, policy.predict(inputs), policy.probabilities(inputs)
    classes, assigned = probabilities.shape[1], rule.route(output.gain)
    actions = np.where(assigned == KEPT, output.prediction, classes + assigned)
    table = 1 - np.eye(classes) if rule.costs_in_loss else rule.costs.table(classes)
    costs = probabilities @ table
    deferring = output.gain - rule.lone_threshold
    worth = np.column_stack([costs.min(axis=1, keepdims=True) - costs, deferring])
    return _Lessons(probabilities, output, actions, worth)


def _grow(inputs: np.ndarray, lessons: _Lessons, depth: int) -> Iterator[Any]:
    two_best = np.sort(lessons.worth, axis=1)[:, -2:]
    margin = two_best[:, 1] - two_best[:, 0] + 1e-6
    for number, fraction in enumerate([None] * 3 + [0.5] * _RANDOMISED_TREES):
        options = {"max_depth": depth, "min_samples_leaf": _SMALLEST_LEAF}
        options |= {"max_features": fraction, "random_state": number}  # type: ignore[dict-item]
        if number % 3 == 0:
            centred = lessons.worth - lessons.worth.mean(axis=1, keepdims=True)
            yield DecisionTreeRegressor(**options).fit(inputs, centred).tree_
        else:
            weights = margin if number % 3 == 1 else None
            yield DecisionTreeClassifier(**options).fit(inputs, lessons.actions, weights).tree_


def _fill_branches(
    scorer: TreeScorer, tree: Any, inputs: np.ndarray, features: tuple[Feature, ...]
) -> None:
    for node in np.flatnonzero(tree.children_left >= 0):
        column = scorer.feature[node] = int(tree.feature[node])
        feature, values = feature_at(features, column), inputs[:, column]
        scorer.threshold[node] = readable_threshold(feature, values, tree.threshold[node])
        scorer.branches[node, 0] = int(tree.children_left[node])
        scorer.branches[node, 1] = int(tree.children_right[node])


def _fill_leaves(scorer: TreeScorer, leaf_of: np.ndarray, rule: Rule, lessons: _Lessons) -> None:
    classes = lessons.probabilities.shape[1]
    leaves, counts = np.unique(leaf_of, return_counts=True)
    for leaf in leaves:
        members = leaf_of == leaf
        worth, probabilities = lessons.worth[members].mean(axis=0), lessons.probabilities[members]
        if rule.costs.matrix is not None:
            # The cheapest class need not be the likeliest, so the teacher's choices are counted.
            probabilities = np.eye(classes)[lessons.output.prediction[members]]
        prediction = probabilities.mean(axis=0).argmax()
        scorer.classes[leaf] = torch.from_numpy(probabilities.mean(axis=0))
        scorer.experts[leaf] = torch.from_numpy(lessons.output.expert_confidence[members].mean(0))
        scorer.gain[leaf] = torch.from_numpy(worth[classes:] - worth[prediction])

    # The teacher's limits are kept on the training cases, a whole leaf at a time.
    gain = scorer.gain.numpy()
    room, bar = rule.room(len(leaf_of))
    ceilings = rule.capacities(len(leaf_of), gain.shape[1])
    spare = np.full(gain.shape[1], room) if ceilings is None else ceilings.astype(float)
    for index in np.argsort(-gain[leaves].max(axis=1)):
        options = gain[leaves[index]]
        barred = (np.minimum(spare, room) < counts[index]) | (options <= bar)
        options[barred & (options > 0)] = 0
        if options.max() > 0:
            spare[options.argmax()] -= counts[index]
            room -= counts[index]

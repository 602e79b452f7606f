"""Classifiers other than networks, and what the expert model needs of any classifier."""

from deferkit.classifiers.base import Classifier, Outputs
from deferkit.classifiers.forms import ColumnClassifier, EstimatorClassifier, NetworkClassifier
from deferkit.classifiers.tabular import Auto, Boosting, Logistic

__all__ = [
    "Auto",
    "Boosting",
    "Classifier",
    "ColumnClassifier",
    "EstimatorClassifier",
    "Logistic",
    "NetworkClassifier",
    "Outputs",
]

"""What the expert model needs of a classifier, whatever stands behind it."""

from deferkit.classifiers.base import Classifier, Outputs
from deferkit.classifiers.forms import ColumnClassifier, EstimatorClassifier, NetworkClassifier

__all__ = ["Classifier", "ColumnClassifier", "EstimatorClassifier", "NetworkClassifier", "Outputs"]

"""Methods, which are short recipes of stages, and the one function that builds a policy."""

from deferkit.methods.answer_source import AnswerSource
from deferkit.methods.base import Method
from deferkit.methods.building import build_policy
from deferkit.methods.joint import Joint
from deferkit.methods.label_aware import LabelAware
from deferkit.methods.recipe import Recipe
from deferkit.methods.selective import Selective
from deferkit.methods.semi_supervised import SemiSupervised
from deferkit.methods.setup import TrainingSetup, cheapest
from deferkit.methods.staged import Staged
from deferkit.methods.triage import Triage

__all__ = [
    "AnswerSource",
    "Joint",
    "LabelAware",
    "Method",
    "Recipe",
    "Selective",
    "SemiSupervised",
    "Staged",
    "TrainingSetup",
    "Triage",
    "build_policy",
    "cheapest",
]

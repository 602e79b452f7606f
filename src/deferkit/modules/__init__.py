"""LightningModules, one for each training objective."""

from deferkit.modules.base import StageModule
from deferkit.modules.classifier import ClassifierModule
from deferkit.modules.expert import ExpertModule
from deferkit.modules.joint import JointModule
from deferkit.modules.optimisation import Optimisation
from deferkit.modules.schedules import Constant, Cosine, Schedule, Step
from deferkit.modules.triage import TriageModule

__all__ = [
    "ClassifierModule",
    "Constant",
    "Cosine",
    "ExpertModule",
    "JointModule",
    "Optimisation",
    "Schedule",
    "StageModule",
    "Step",
    "TriageModule",
]

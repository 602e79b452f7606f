"""Experts, simulated and real. Each has one fixed answer to a case."""

from deferkit.experts.asked import FunctionExpert, Person
from deferkit.experts.base import Expert, SimulatedExpert, chance
from deferkit.experts.cifar10_people import Cifar10H, Cifar10N
from deferkit.experts.column import ColumnExpert
from deferkit.experts.simulated import (
    ClassSubsetExpert,
    ConfusionExpert,
    HalfSpaceExpert,
    IntervalExpert,
    RegionExpert,
    SubclassExpert,
)
from deferkit.experts.team import Team

__all__ = [
    "Cifar10H",
    "Cifar10N",
    "ClassSubsetExpert",
    "ColumnExpert",
    "ConfusionExpert",
    "Expert",
    "FunctionExpert",
    "HalfSpaceExpert",
    "IntervalExpert",
    "Person",
    "RegionExpert",
    "SimulatedExpert",
    "SubclassExpert",
    "Team",
    "chance",
]

"""Choosing which cases to ask about: the callback, and the strategies that it takes."""

from deferkit.active.callback import QueryCallback
from deferkit.deferral.strategies.base import Committee, QueryStrategy, Questions
from deferkit.deferral.strategies.committee import RejectorCommittee
from deferkit.deferral.strategies.dod import DoD
from deferkit.deferral.strategies.entropy import EntropyQueries
from deferkit.deferral.strategies.random import RandomQueries

__all__ = [
    "Committee",
    "DoD",
    "EntropyQueries",
    "QueryCallback",
    "QueryStrategy",
    "Questions",
    "RandomQueries",
    "RejectorCommittee",
]

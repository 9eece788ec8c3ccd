"""Litmus tests on the real engine: which of the allowed outcomes does it reach, and no other?"""

from ...spec.litmus import Litmus, Outcome, allowed_outcomes, builtin, export, outcome_of, parse
from .searching import Findings, ForbiddenOutcome, search

__all__ = [
    "Findings",
    "ForbiddenOutcome",
    "Litmus",
    "Outcome",
    "allowed_outcomes",
    "builtin",
    "export",
    "outcome_of",
    "parse",
    "search",
]

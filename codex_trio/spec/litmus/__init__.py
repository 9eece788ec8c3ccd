"""Litmus tests: small races, and every outcome that the model allows for each."""

from .explore import allowed_outcomes, export
from .format import Litmus, Step, builtin, parse
from .outcome import Outcome, outcome_of

__all__ = [
    "Litmus",
    "Outcome",
    "Step",
    "allowed_outcomes",
    "builtin",
    "export",
    "outcome_of",
    "parse",
]

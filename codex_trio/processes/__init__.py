"""Starting and ending process trees. Nothing else in the package does either."""

from .command import Command, check_environment
from .output import CappedOutput
from .run import Outcome, run_command
from .trees import ProcessTree, Reapers

__all__ = [
    "CappedOutput",
    "Command",
    "Outcome",
    "ProcessTree",
    "Reapers",
    "check_environment",
    "run_command",
]

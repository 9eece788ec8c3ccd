"""Starting and ending process trees. Nothing else in the package does either."""

from .command import Command, check_environment
from .console import Console
from .output import CappedOutput
from .run import Outcome, open_command, run_command
from .trees import ProcessTree, Reapers

__all__ = [
    "CappedOutput",
    "Command",
    "Console",
    "Outcome",
    "ProcessTree",
    "Reapers",
    "check_environment",
    "open_command",
    "run_command",
]

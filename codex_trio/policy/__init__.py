"""What a command may do, and what it must ask for first. Pure functions."""

from .approval import command_needs_approval
from .environment import command_environment

__all__ = ["command_environment", "command_needs_approval"]

"""Tools for a model to call."""

from ..policy import EnvironmentPolicy
from .agents import agent_tools
from .coding import coding_tools
from .dynamic import dynamic_tool
from .function import FunctionTool, tool
from .rule_files import RuleFiles
from .terminals import BackgroundTerminal, background_terminals

__all__ = [
    "BackgroundTerminal",
    "EnvironmentPolicy",
    "FunctionTool",
    "RuleFiles",
    "agent_tools",
    "background_terminals",
    "coding_tools",
    "dynamic_tool",
    "tool",
]

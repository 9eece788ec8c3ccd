"""Tools for a model to call."""

from .coding import coding_tools
from .function import FunctionTool, tool

__all__ = ["FunctionTool", "coding_tools", "tool"]

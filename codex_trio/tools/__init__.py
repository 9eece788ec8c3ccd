"""Tools for a model to call."""

from .function import FunctionTool, tool

__all__ = ["FunctionTool", "tool"]

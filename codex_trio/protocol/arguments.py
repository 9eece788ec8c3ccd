"""Reading the arguments of a call."""

from typing import TypeVar

from .errors import ToolError
from .shapes import Shape

T = TypeVar("T")


def parse_arguments(tool_name: str, shape: Shape[T], text: str) -> T:
    """Raises `ToolError`. Some models send no text at all for no arguments."""
    try:
        return shape.parse(text.strip() or "{}")
    except ValueError as error:
        raise ToolError(f"Invalid arguments for {tool_name}: {error}") from None

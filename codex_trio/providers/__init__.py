"""Models that are reached over HTTP."""

from .chat.model import ChatCompletions
from .responses.model import Responses

__all__ = ["ChatCompletions", "Responses"]

"""Models that are reached over HTTP."""

from .responses.model import Responses

__all__ = ["Responses"]

"""Tools for testing agents."""

from ..spec import TraceWriter
from .scripted import ScriptedModel, call, cut, error, pause, say
from .store_contract import StoreContract

__all__ = ["ScriptedModel", "StoreContract", "TraceWriter", "call", "cut", "error", "pause", "say"]

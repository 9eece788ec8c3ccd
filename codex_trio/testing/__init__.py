"""Tools for testing agents."""

from .scripted import ScriptedModel, call, cut, error, pause, say
from .store_contract import StoreContract

__all__ = ["ScriptedModel", "StoreContract", "call", "cut", "error", "pause", "say"]

"""Codex's app-server protocol, as a translation of the public API."""

from .server import serve

__all__ = ["serve"]

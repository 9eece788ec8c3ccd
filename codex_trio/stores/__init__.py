"""Where threads are kept."""

from .file import FileStore
from .memory import MemoryStore
from .postgres import PostgresStore

__all__ = ["FileStore", "MemoryStore", "PostgresStore"]

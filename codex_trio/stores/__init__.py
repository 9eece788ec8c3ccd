"""Where threads are kept."""

from typing import TYPE_CHECKING

from .._lazy import lazy_names
from .file import FileStore
from .memory import MemoryStore

if TYPE_CHECKING:
    from .postgres import PostgresStore
else:
    __getattr__, __dir__ = lazy_names(__name__, {"PostgresStore": ".postgres"})

__all__ = ["FileStore", "MemoryStore", "PostgresStore"]

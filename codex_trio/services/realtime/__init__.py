"""A spoken conversation beside a thread, which hands work to the thread's turns."""

from .service import Realtime

__all__ = ["Realtime"]

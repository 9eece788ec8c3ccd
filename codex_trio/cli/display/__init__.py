"""A thread's events and requests, as text for a person."""

from .page import Page
from .transcript import Transcript

__all__ = ["Page", "Transcript"]

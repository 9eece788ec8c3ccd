"""Tools for testing agents: a scripted model, and a search of task interleavings."""

from typing import TYPE_CHECKING

from .._lazy import lazy_exports

if TYPE_CHECKING:
    from ._exports import *  # noqa: F403
else:
    __getattr__, __dir__ = lazy_exports(__name__)

"""Models that are reached over HTTP."""

from typing import TYPE_CHECKING

from .._lazy import lazy_names
from .responses.model import Responses

if TYPE_CHECKING:
    from .chat.model import ChatCompletions
else:
    __getattr__, __dir__ = lazy_names(__name__, {"ChatCompletions": ".chat.model"})

__all__ = ["ChatCompletions", "Responses"]

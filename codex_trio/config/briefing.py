"""The extensions that brief a coding agent, as one: a thread starts a task for each that it has."""

import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from weakref import WeakKeyDictionary

from ..ports import Extension, ThreadContext
from .preamble import FromFiles


class Briefing(Extension):
    """What `parts` say must follow from the turn's settings and the date."""

    def __init__(self, parts: Sequence[Extension]) -> None:
        self.parts = parts
        self._given_for: WeakKeyDictionary[ThreadContext, object] = WeakKeyDictionary()

    async def on_turn_start(self, thread: ThreadContext, turn_id: str) -> None:
        parts, now = self.parts, time.localtime()
        occasion = parts, thread.turn_settings, now[:3], now.tm_zone
        if self._given_for.get(thread) == occasion:
            return
        self._given_for.pop(thread, None)
        # Files come last, and skills last of all, so that a slow or failing disk costs the least.
        async with AsyncExitStack() as afterwards:
            for part in parts:
                if isinstance(part, FromFiles) and part.drop_if_stale(thread):
                    afterwards.push_async_callback(part.on_turn_start, thread, turn_id)
                else:
                    await part.on_turn_start(thread, turn_id)
        self._given_for[thread] = occasion

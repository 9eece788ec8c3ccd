"""Following a thread: showing its events, and putting its requests to the user one at a time."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio

from .. import EventStream, RequestClosed, Thread, events, turns
from .concurrency import first_of
from .display import Transcript
from .output import Output
from .requests import Dialogue


class Follower:
    """While a question is open, events are held back, so that none can push it out of sight."""

    def __init__(
        self,
        thread: Thread,
        stream: EventStream,
        transcript: Transcript,
        output: Output,
        dialogue: Dialogue,
        show: Callable[[events.Event], None],
    ) -> None:
        self._thread = thread
        self._stream = stream
        self._transcript = transcript
        self._output = output
        self._dialogue = dialogue
        self._show = show
        self._held: deque[events.Event] = deque()

    async def follow(self, turn_id: str | None = None) -> events.TerminalEvent | None:
        """Until that turn ends, or else the thread."""
        while event := self._held.popleft() if self._held else await anext(self._stream, None):
            self._show(event)
            await self._output.flush()
            match event.msg:
                case events.Request() as request if self._is_for_now(request):
                    await first_of(partial(self._answer, request), partial(self._hold, request))
                case events.TerminalEvent() as end if end.turn_id == turn_id:
                    return end
        return None

    async def wind_up(self) -> None:
        """Shut the thread down, even if cancelled, and show the events that are left."""
        with trio.CancelScope(shield=True):
            await self._thread.shutdown()
            for event in [*self._held, *[event async for event in self._stream]]:
                self._show(event)

    def _is_for_now(self, request: events.Request) -> bool:
        # To answer an unfinished turn's request would recover it. Once recovered, it asks again.
        is_own = request.agent == turns.ROOT_PATH and request.turn_id
        is_live = not is_own or self._transcript.has_begun(request.turn_id)
        return is_live and request in self._thread.requests

    async def _answer(self, request: events.Request) -> None:
        answer = await self._dialogue.answer(request)
        with suppress(RequestClosed):
            await self._thread.answer(request, answer)

    async def _hold(self, request: events.Request) -> None:
        """Until the request closes. A command that the user runs meanwhile is shown at once."""
        own: set[str] = set()
        async for event in self._stream:
            match event.msg:
                case events.ExecCommandBegin(call_id, source="user_shell"):
                    own.add(call_id)
                    self._show(event)
                case events.ExecCommandOutputDelta(call_id) if call_id in own:
                    self._show(event)
                case events.ExecCommandEnd(call_id) if call_id in own:
                    self._show(event)
                    if request in self._thread.requests:
                        self._dialogue.repeat()
                case _:
                    self._held.append(event)
            if request not in self._thread.requests:
                return

"""Running the hooks of one thread, and reporting each run."""

import itertools
import math
import time
from collections import deque
from collections.abc import Sequence

import msgspec
import trio
from attrs import evolve

from ...ports import ThreadContext
from ...protocol import events
from ...protocol.codec import to_data
from ...protocol.tagged import JsonObject
from .hook import Hook, label_of
from .process import NoAnswer, run_script
from .verdict import Verdict, verdict_of, without_an_answer

MAX_RUNNING_IN_BACKGROUND = 8
MAX_IN_BACKGROUND = 64


class Runner:
    def __init__(self, thread: ThreadContext, background: trio.Nursery) -> None:
        #: The context that background hooks have given, and that the model is yet to get.
        self.unread: deque[str] = deque(maxlen=MAX_IN_BACKGROUND)
        self._thread = thread
        self._background = background
        self._slots = trio.Semaphore(MAX_RUNNING_IN_BACKGROUND)
        self._serials = itertools.count(1)

    async def run(
        self, hooks: Sequence[Hook], fields: JsonObject, *, deadline: float = math.inf
    ) -> list[Verdict]:
        """Run `hooks`, which are of one event, side by side. The verdicts are in their order."""
        if not hooks:
            return []
        given = msgspec.json.encode(to_data({**self._common_fields(hooks[0]), **fields})) + b"\n"
        turn_id = fields.get("turn_id")
        verdicts = [Verdict()] * len(hooks)

        async def await_one(index: int) -> None:
            seconds = max(min(hooks[index].seconds, deadline - trio.current_time()), 0)
            verdicts[index] = await self._run_one(hooks[index], given, turn_id, seconds)

        async with trio.open_nursery() as nursery:
            for index, hook in enumerate(hooks):
                if hook.is_awaited:
                    nursery.start_soon(await_one, index)
                elif len(self._background.child_tasks) < MAX_IN_BACKGROUND:
                    self._background.start_soon(self._run_in_background, hook, given, turn_id)
                else:
                    problem = f"was skipped: {MAX_IN_BACKGROUND} background hooks are unfinished"
                    self._thread.emit(events.Warning(without_an_answer(hook, problem).error))
        return verdicts

    def _common_fields(self, hook: Hook) -> JsonObject:
        thread, settings = self._thread, self._thread.turn_settings
        never_asks = settings.approval_policy == "never"
        agent = {"agent_id": thread.id, "agent_type": agent_type(thread)}
        return {
            "session_id": thread.id,
            "transcript_path": None,
            "cwd": settings.cwd,
            "hook_event_name": hook.event,
            "model": settings.model,
            "permission_mode": "bypassPermissions" if never_asks else "default",
            **({} if thread.role == "root" else agent),
        }

    async def _run_in_background(self, hook: Hook, given: bytes, turn_id: str | None) -> None:
        async with self._slots:
            verdict = await self._run_one(hook, given, turn_id, hook.seconds)
        if verdict.context:
            self.unread.append(verdict.context)

    async def _run_one(
        self, hook: Hook, given: bytes, turn_id: str | None, seconds: float
    ) -> Verdict:
        # A background hook can outlast its turn, so its events are the thread's.
        id = (turn_id or "") if hook.is_awaited else ""
        began = trio.current_time()
        run = events.HookRun(
            id=f"{label_of(hook.event)}:{next(self._serials)}",
            event_name=label_of(hook.event),
            execution_mode="sync" if hook.is_awaited else "async",
            source_path=hook.source,
            status="running",
            status_message=hook.status_message,
            started_at=int(time.time()),
        )
        self._thread.emit(events.HookStarted(run, turn_id), id)
        verdict = Verdict(stop="The hook was cancelled.")
        try:
            verdict = verdict_of(hook, await run_script(hook.command, given, self._thread, seconds))
        except NoAnswer as problem:
            verdict = without_an_answer(hook, str(problem))
        finally:
            for warning in filter(None, (verdict.notice, verdict.error)):
                self._thread.emit(events.Warning(warning), id)
            run = _completed(run, verdict, trio.current_time() - began)
            self._thread.emit(events.HookCompleted(run, turn_id), id)
        return verdict


def agent_type(thread: ThreadContext) -> str:
    return "default" if thread.role == "agent" else thread.role


def _completed(run: events.HookRun, verdict: Verdict, seconds: float) -> events.HookRun:
    entries = (
        events.HookEntry("warning", verdict.notice),
        events.HookEntry("context", verdict.context),
        events.HookEntry("stop", verdict.stop),
        events.HookEntry("feedback", "" if verdict.error else verdict.block),
        events.HookEntry("error", verdict.error),
    )
    status: events.HookStatus = "failed" if verdict.error else "completed"
    return evolve(
        run,
        status="stopped" if verdict.stop else "blocked" if verdict.block else status,
        completed_at=int(time.time()),
        duration_ms=round(seconds * 1000),
        entries=tuple(entry for entry in entries if entry.text),
    )

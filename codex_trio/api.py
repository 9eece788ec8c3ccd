"""`open_engine` and `open_thread`: the engine, wired to the real machine."""

import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from importlib import import_module
from typing import Any, TypeVar, Unpack

import trio
import uuid_utils
from opentelemetry.trace import TracerProvider, get_tracer

from .engine.engine import Configure, Engine, run_engine
from .engine.options import ThreadOptions
from .engine.session import Shared
from .engine.thread import Thread
from .ports import RunningService, Stage, System, ThreadContext, ThreadStore, ToolContext
from .protocol.errors import InvalidRequest
from .protocol.items import ResponseItem
from .protocol.ops import REALTIME_OPS
from .protocol.tagged import JsonObject
from .services.guardian import Guardian
from .services.review import GitReviewer
from .stores import MemoryStore

T = TypeVar("T")

#: How many plain-function tools of one engine can block at once.
BLOCKING_CALLS = 256


class RealSystem:
    def __init__(self) -> None:
        self._limiter = trio.CapacityLimiter(BLOCKING_CALLS)  # The host keeps Trio's default one.

    def new_id(self) -> str:
        return str(uuid_utils.uuid7())

    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    async def run_blocking(self, function: Callable[[], T]) -> T:
        return await trio.to_thread.run_sync(function, limiter=self._limiter)


class LazyShell:
    """The real shell, which costs nothing to import until a user runs a command."""

    async def run(
        self, command: str, context: ToolContext[Any], report: Callable[[str], None]
    ) -> None:
        module = await context.run_blocking(partial(import_module, "codex_trio.tools.user_shell"))
        await module.LoginShell().run(command, context, report)


class LazyRealtime:
    """`Realtime()`, which costs nothing to import until a client uses it."""

    ops = REALTIME_OPS
    tools = ()
    stage = Stage.REALTIME

    async def serve(
        self, thread: ThreadContext, *, task_status: trio.TaskStatus[RunningService]
    ) -> None:
        module = await thread.run_blocking(partial(import_module, "codex_trio.services.realtime"))
        await module.Realtime().serve(thread, task_status=task_status)


def open_engine(
    *,
    store: ThreadStore | None = None,
    configure: Configure | None = None,
    idle_timeout: float | None = None,
    tracer_provider: TracerProvider | None = None,
    system: System | None = None,
    **defaults: Unpack[ThreadOptions],
) -> AbstractAsyncContextManager[Engine]:
    """An engine for many threads, with `defaults` for their options.

    However the `async with` is left, its threads are torn down in order and waited for. The default
    store is a new `MemoryStore`. `configure` adds to the defaults whenever a thread is loaded.
    With `idle_timeout`, a thread outlives its last handle until it has been idle, or parked on a
    request, for that many seconds.
    """
    if not trio.lowlevel.in_trio_run():
        raise RuntimeError("codex-trio runs on Trio, not asyncio: start with trio.run(main)")
    if store is not None and (isinstance(store, type) or not hasattr(store, "claim")):
        raise TypeError('store takes a store object, such as FileStore("threads")')
    shared = Shared(
        store=MemoryStore() if store is None else store,
        system=system or RealSystem(),
        tracer=get_tracer("codex_trio", tracer_provider=tracer_provider),
    )
    defaults.setdefault("shell", LazyShell())
    defaults.setdefault("reviewer", GitReviewer())
    defaults.setdefault("guardian", Guardian())
    defaults.setdefault("realtime", LazyRealtime())
    return run_engine(shared, defaults, configure, idle_timeout)


@asynccontextmanager
async def open_thread(
    *,
    resume: str | None = None,
    id: str | None = None,
    history: Iterable[ResponseItem] = (),
    metadata: JsonObject | None = None,
    store: ThreadStore | None = None,
    tracer_provider: TracerProvider | None = None,
    system: System | None = None,
    **options: Unpack[ThreadOptions],
) -> AsyncIterator[Thread]:
    """An engine with one thread: a new one, or the stored thread `resume`."""
    if resume is not None and (id is not None or history or metadata):
        raise InvalidRequest("id, history and metadata are for a new thread, not with resume")
    async with open_engine(store=store, tracer_provider=tracer_provider, system=system) as engine:
        if resume is None:
            yield await engine.start_thread(id=id, history=history, metadata=metadata, **options)
        else:
            yield await engine.resume_thread(resume, **options)

"""A worker process: it visits threads and adopts turns until it is drained or killed."""

import logging
import multiprocessing
import os
import random
import signal
from collections import defaultdict
from contextlib import asynccontextmanager, suppress

import trio
from attrs import frozen

from codex_trio import (
    CodexError,
    InternalAgentDied,
    RolloutDamaged,
    StoreError,
    ThreadExists,
    ThreadLocked,
    ThreadNotFound,
    open_engine,
)

from . import agent
from .client import Client
from .ledger import Ledger
from .witness import WitnessedRollout, WitnessedStore

POLL = 0.02


@frozen(kw_only=True)
class Parts:
    """What a planted fault can replace."""

    rollout: type = WitnessedRollout
    client: type = Client
    tools: tuple = agent.TOOLS


SOUND = Parts()


@frozen(kw_only=True)
class Site:
    """What the workers of one round share."""

    make_store: object
    thread_ids: list
    ledger: Ledger
    parts: Parts


class Worker:
    def __init__(self, site, engine):
        self._site = site
        self._engine = engine
        self._visiting = defaultdict(trio.Lock)

    async def serve(self, visitors):
        with trio.open_signal_receiver(signal.SIGTERM) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._adopt, nursery)
                for _ in range(visitors):
                    nursery.start_soon(self._roam)
                await anext(signals)
                for thread_id, outcome in (await self._engine.suspend_all(drain=5)).items():
                    kind = "not drained" if isinstance(outcome, CodexError) else "drained"
                    self._site.ledger.note(thread_id, kind, outcome=repr(outcome))

    async def finish(self):
        """End every turn. One that is not parked on a request must come through `adopt`."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._adopt, nursery)
            for thread_id in self._site.thread_ids:
                while True:
                    if not await self._awaits_adoption(thread_id) and await self._try(thread_id, 0):
                        break
                    await trio.sleep(POLL)
            nursery.cancel_scope.cancel()

    async def _awaits_adoption(self, thread_id):
        with suppress(ThreadNotFound):
            stored = await self._engine.read_thread(thread_id)
            is_open = any((t.kind, t.status) == ("regular", "in_progress") for t in stored.turns)
            return is_open and not stored.requests

    async def _adopt(self, nursery):
        async for thread in self._engine.adopt(interval=10 * POLL):
            self._site.ledger.note(thread.id, "adopted")
            nursery.start_soon(self._visit, thread, 0)

    async def _roam(self):
        with suppress(InternalAgentDied):
            while True:
                thread_id = random.choice(self._site.thread_ids)
                if self._visiting[thread_id].locked() or not await self._try(thread_id, 12):
                    await trio.sleep(POLL * len(self._visiting) ** 0.5)

    async def _try(self, thread_id, actions):
        try:
            try:
                thread = await self._engine.resume_thread(thread_id)
            except ThreadNotFound:
                thread = await self._engine.start_thread(id=thread_id)
        except (ThreadLocked, ThreadExists):
            return False
        except RolloutDamaged:
            raise
        except StoreError:  # As when a pause outlasts a statement's timeout.
            self._site.ledger.note(thread_id, "unavailable")
            return False
        await self._visit(thread, actions)
        return True

    async def _visit(self, thread, actions):
        async with thread, self._visiting[thread.id]:
            await self._site.parts.client(thread, self._site.ledger).visit(actions)


@asynccontextmanager
async def open_worker(site):
    async def configure(info):
        return agent.options(site.ledger, site.parts.tools)

    logging.disable()  # Lost leases are logged, and are expected here.
    trio.lowlevel.spawn_system_task(_die_with_parent)
    store = WitnessedStore(site.make_store(), site.ledger, site.parts.rollout)
    async with open_engine(store=store, configure=configure) as engine:
        yield Worker(site, engine)


async def _die_with_parent():
    await trio.lowlevel.wait_readable(multiprocessing.parent_process().sentinel)
    os._exit(1)

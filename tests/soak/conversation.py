"""A client that does random things to one thread, across any number of reopenings."""

import io
import random
from contextlib import contextmanager, suppress
from itertools import zip_longest

import trio

from codex_trio import (
    Abort,
    AgentLimitReached,
    Approve,
    ApproveForSession,
    CodexError,
    Deny,
    Fatal,
    HandingOver,
    InternalAgentDied,
    InvalidRequest,
    Lagged,
    Mail,
    RequestClosed,
    RollbackFailed,
    Started,
    StoreError,
    Suspended,
    ThreadBusy,
    TurnNotCompleted,
    events,
    ops,
)
from codex_trio.protocol import trace
from codex_trio.spec import TraceWriter, verify_trace

from .model import COMMANDS

#: Whatever takes this many seconds has hung.
PATIENCE = 90
#: What any Op may meet, when it races with an ending or an outage of the disk.
REFUSALS = (InternalAgentDied, HandingOver, StoreError)

STAYING = {
    "prompt": 16,
    "run": 2,
    "steer": 10,
    "interrupt": 10,
    "answer": 5,
    "mail": 3,
    "rollback": 6,
    "compact": 3,
    "review": 1,
    "shell": 2,
    "recover": 2,
    "clean": 2,
}
LEAVING = {"suspend": 6, "shutdown": 2, "drop": 2, "fork": 1}


class Conversation:
    weights = STAYING | LEAVING
    pace = 1
    client_ids = 0.5

    def __init__(self, soak, id, file=None, **options):
        self.soak, self.report, self.id = soak, soak.report, id
        self.random = random.Random(f"{soak.seed} {id}")
        self.file = file or io.BytesIO()
        self.writer = TraceWriter(self.file)
        self.options = options | {"trace": self.record}
        self.thread, self.is_leaving, self.sent = None, False, 0

    def record(self, entry):
        self.writer(entry)
        match entry:
            case trace.Emitted():
                self.report.notice(entry.event.msg)
            case trace.FlushEnded(ok=False):
                self.report.count("flushes failed")
            case trace.Opened(parent_id=str(), resumed=False):
                self.report.count("sub-agents")

    @contextmanager
    def patiently(self, what):
        with trio.move_on_after(PATIENCE) as scope:
            yield
        if scope.cancelled_caught:
            self.report.fail("hang", f"{what} in {self.id}")

    async def start(self):
        self.thread = await self.soak.engine.start_thread(id=self.id, **self.options)

    async def talk(self, until):
        """Bursts of Ops, spaced out so that all threads together keep to the rate."""
        gap = self.soak.gap / self.pace
        wake_at = trio.current_time() + self.random.uniform(0, 8 * gap)
        async with trio.open_nursery() as self.readers:
            self.readers.start_soon(self.read, self.thread)
            while wake_at < until:
                await trio.sleep_until(wake_at)
                await self.burst()
                if self.is_leaving:
                    await self.reopen()
                wake_at = trio.current_time() + self.sent * gap * self.random.uniform(0, 2)
                self.sent = 0
            await trio.sleep_until(until)
            self.readers.cancel_scope.cancel()

    async def burst(self):
        """A prompt, and a few Ops that race with its turn and with each other."""
        names = self.random.choices(*zip(*self.weights.items(), strict=True), k=6)
        names = [
            self.random.choice(["prompt", "prompt", "run"]),
            *names[: self.random.randint(0, 6)],
        ]
        async with trio.open_nursery() as nursery:
            for name in names:
                nursery.start_soon(self.do, name)
                await trio.sleep(self.random.choice([0, 0.002, 0.02, 0.1, 0.4]))

    async def do(self, name):
        self.report.count("Ops")
        self.sent += 1
        try:
            with self.patiently(name), suppress(*REFUSALS):
                if await getattr(self, name)(self.thread):
                    self.report.count(f"took effect: {name}")
        except CodexError as error:
            self.report.fail("unexpected error", f"{name} in {self.id}: {error!r}")

    async def read(self, thread):
        """Some readers keep up and some fall behind. They leave some requests open."""
        pause = self.random.choice([0, 0, 0.05, 3])
        while True:
            try:
                with thread.events() as stream:
                    async for event in stream:
                        if isinstance(event.msg, events.Request) and self.random.random() < 0.6:
                            await self.do("answer")
                        if pause:
                            await trio.sleep(pause)
                return
            except Lagged:
                self.report.count("readers that lagged")

    async def reopen(self):
        """Often while the thread is still being torn down."""
        self.is_leaving = False
        self.thread.close()
        with self.patiently("reopen"):
            try:
                self.thread = await self.soak.engine.resume_thread(self.id, **self.options)
            except StoreError:
                if not (await self.thread.wait_closed()).unsaved:
                    raise
                await self.start()  # Not even its first record reached the disk.
        self.readers.start_soon(self.read, self.thread)
        if self.thread.unfinished_turn and self.random.random() < 0.7:
            await self.do("recover")

    async def retire(self):
        engine = self.soak.engine
        with self.patiently("retire"):
            self.thread.close()
            if not (await self.thread.wait_closed()).unsaved:
                self.compare(await engine.read_thread(self.id))
            with suppress(StoreError):
                await engine.delete_thread(self.id)
        self.verify()

    def compare(self, stored):
        views = ((*view.turns, *view.history) for view in (self.thread, stored))
        for live, read in zip_longest(*views):
            if live != read:
                self.report.fail("stored thread", f"{self.id} had {live}, but stored {read}")
                return

    def verify(self):
        self.file.seek(0)
        verdict = verify_trace(self.file)
        self.report.count("traces")
        self.report.count("trace entries", verdict["entries"])
        if not verdict["ok"]:
            self.file.seek(0)
            self.report.fail("trace", f"{self.soak.keep(self.file)}: {verdict['violation']}")

    # The Ops. Each says whether it took effect.

    def text(self):
        return f"Message {self.random.getrandbits(48):x}."

    async def prompt(self, thread):
        text = self.text()
        client_id = text if self.random.random() < self.client_ids else None
        return isinstance(await thread.start_or_steer(text, client_id=client_id), Started)

    async def run(self, thread):
        """Its caller often gives up."""
        with trio.move_on_after(self.random.expovariate(2)), suppress(ThreadBusy, TurnNotCompleted):
            return await thread.run(self.text(), on_request=lambda _: self.decision())

    async def steer(self, thread):
        turn = thread.active_turn
        return hasattr(await thread.steer(self.text(), turn.id if turn else "stale"), "turn_id")

    async def interrupt(self, thread):
        return await thread.interrupt()

    def decision(self):
        return self.random.choice([Approve(), Approve(), ApproveForSession(), Deny(), Abort()])

    async def answer(self, thread):
        with suppress(RequestClosed, AgentLimitReached):
            await thread.answer(self.random.choice(thread.requests or ["stale"]), self.decision())
            return True

    async def mail(self, thread):
        mail = Mail("/root/friend", "/root", self.text(), self.random.random() < 0.5)
        return await thread.submit(ops.InterAgentCommunication(mail))

    async def rollback(self, thread):
        with suppress(RollbackFailed):
            return await thread.rollback(self.random.randint(1, 3))

    async def compact(self, thread):
        return await thread.compact()

    async def review(self, thread):
        return await thread.review(self.text())

    async def shell(self, thread):
        return await thread.shell(self.random.choice(COMMANDS))

    async def recover(self, thread):
        if (left := thread.unfinished_turn) is None:
            return False
        try:
            return isinstance(await thread.recover(), Started)
        except InvalidRequest:  # Right only if an Op that came first has ended the turn.
            if left.kind == "regular" and thread.unfinished_turn == left:
                raise
            return False

    async def clean(self, thread):
        return await thread.submit(ops.CleanBackgroundTerminals())

    async def suspend(self, thread):
        try:
            is_suspended = isinstance(await thread.suspend(), Suspended)
        except Fatal:
            self.is_leaving = True
            return False
        self.is_leaving |= is_suspended
        return is_suspended

    async def shutdown(self, thread):
        self.is_leaving = True
        return await thread.shutdown()

    async def drop(self, thread):
        self.is_leaving = True
        async with thread.clone() as last:
            thread.close()
            await last.submit(ops.Interrupt("stale"))
        return True

    async def fork(self, thread):
        fork = Conversation(self.soak, f"fork-{self.random.getrandbits(64):x}")
        fork.weights = STAYING
        fork.thread = await self.soak.engine.fork_thread(self.id, id=fork.id, **fork.options)
        await fork.burst()
        await fork.retire()
        self.sent += fork.sent
        return True

"""One engine, under rounds of load with a rest after each.

A thread's history rightly grows, so each round has new threads, and the readings that must stay
flat are taken at rest, once those have gone. What piles up within a thread would go with it. So a
few residents stay open throughout, and are only stopped and rolled back for each rest.
"""

import logging
import math
import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import trio

from codex_trio import Extension, Limits, RollbackFailed, StoreError, events, open_engine, ops
from codex_trio.providers import Responses
from codex_trio.services.mcp import Mcp
from codex_trio.stores import FileStore
from codex_trio.tools import agent_tools, coding_tools
from codex_trio.tools.terminals import OpenTerminals

from ..mcp.support import plain
from . import faults, gauges, model
from .conversation import STAYING, Conversation
from .findings import Report

ONE_RESIDENT_IN = 50
ONE_MCP_SERVER_IN = 20
ONE_SANDBOX_IN = ONE_GUARDIAN_IN = 5
LIMITS = Limits(grace_period=faults.GRACE_PERIOD, reader_lag_bytes=64 * 1024)


class Resident(Conversation, Extension):
    weights = STAYING
    pace = 5
    client_ids = 0  # A thread must remember each for good.

    async def start(self):
        self.options["extensions"], self.ended = [self], []
        await super().start()

    async def on_thread_start(self, thread):
        if thread.parent is None:
            self.children = thread.children
            thread.watch(self.note_terminal)
            for tool in self.soak.tools:  # Else their tasks would appear at some first use.
                for service in tool.spec.services:
                    await thread.service(service)

    def note_terminal(self, event):
        if isinstance(event.msg, events.ExecCommandEnd) and event.msg.process_id:
            self.ended.append(int(event.msg.process_id))

    async def rest(self):
        thread = self.thread
        with self.patiently("rest"):
            # So that there is a turn to abort, which also stops any command that outlived its own.
            await thread.shell("sleep 600")
            while thread.turns or thread.agents:  # Waiting mail can start another turn.
                await thread.interrupt()
                with suppress(RollbackFailed, StoreError):
                    for agent in thread.agents:
                        await self.children.close(agent.path)
                    await thread.rollback(len(thread.turns) + 1)
            await thread.perform(ops.CleanBackgroundTerminals())
        while self.ended:  # A thread keeps up to 64 until its model reads them.
            thread.running_service(OpenTerminals).forget(self.ended.pop())


class Soak:
    def __init__(self, *, seed, threads, rate, rounds, seconds):
        self.seed, self.threads = seed, threads
        self.residents = math.ceil(threads / ONE_RESIDENT_IN)
        self.gap = (threads + self.residents * (Resident.pace - 1)) / rate
        self.rounds, self.seconds = rounds, seconds
        self.tools = [*faults.TOOLS, *coding_tools(), *agent_tools()]
        self.report = Report()

    def run(self):
        import_module("codex_trio.services.mcp.session")  # Or a short run takes it for a leak.
        logging.getLogger("codex_trio").addHandler(self.report)
        with (
            tempfile.TemporaryDirectory(prefix="soak-") as folder,
            model.running(self.seed) as url,
            # A real profile might not survive being killed half-way, thousands of times.
            patch.dict(os.environ, HOME=folder, SHELL="/bin/sh"),
            faults.failing_disk(self.seed),
        ):
            self.folder = Path(folder).resolve()
            self.workspace = self.folder / "workspace"
            self.workspace.mkdir()
            trio.run(self.main, url)
        return self.report

    def keep(self, trace):
        with tempfile.NamedTemporaryFile(prefix="soak-", suffix=".jsonl", delete=False) as kept:
            shutil.copyfileobj(trace, kept)
        return kept.name

    async def read(self, label):
        await trio.sleep(0.05)  # Trio's workers and this module's own tasks are just ending.
        reading = gauges.read(self.workspace)
        gauges.show(label, reading.values())
        return reading

    async def main(self, url):
        gauges.show("", gauges.SLACK)
        before = await self.read("before")
        async with open_engine(
            model=Responses("soak", base_url=url, api_key="", idle_timeout=5, max_retries=2),
            store=FileStore(self.folder / "threads"),
            tools=self.tools,
            cwd=self.workspace,
            sandbox="danger-full-access",
            limits=LIMITS,
        ) as self.engine:
            readings = await self.all_rounds()
        after = await self.read("after")
        warm = (self.rounds + 2) // 3
        for reading in readings[warm:]:
            gauges.check(self.report, gauges.SLACK, readings[warm - 1], reading)
        gauges.check(self.report, dict.fromkeys(gauges.COUNTED, 0), before, after)

    async def all_rounds(self):
        with ExitStack() as files:
            residents = []
            for seat in range(self.residents):
                file = files.enter_context(tempfile.TemporaryFile(dir=self.folder))
                residents.append(Resident(self, f"resident-{seat}", file))
                await residents[-1].start()
            readings = []
            for number in range(1, self.rounds + 1):
                await self.one_round(number, residents)
                readings.append(await self.read(f"{number} at rest"))
            for resident in residents:
                await resident.retire()
        return readings

    async def one_round(self, number, residents):
        until = trio.current_time() + self.seconds / self.rounds
        async with trio.open_nursery() as nursery:
            for resident in residents:
                nursery.start_soon(resident.talk, until)
            for seat in range(self.threads - len(residents)):
                nursery.start_soon(self.visit, f"visitor-{number}-{seat}", seat, until)
            await trio.sleep_until(until - 0.1)
            await self.read(f"{number} under load")
        for resident in residents:
            await resident.rest()
        await trio.sleep(faults.GRACE_PERIOD)  # For what is left of a straggler.

    async def visit(self, id, seat, until):
        options = {}
        if seat % ONE_MCP_SERVER_IN == 0:
            options["services"] = [Mcp([plain(self.workspace, required=False)])]
        if seat % ONE_SANDBOX_IN == 1:
            options["sandbox"] = "workspace-write"
        if seat % ONE_GUARDIAN_IN == 2:
            options["approvals_reviewer"] = "auto_review"
        visitor = Conversation(self, id, **options)
        await visitor.start()
        await visitor.talk(until)
        await visitor.retire()

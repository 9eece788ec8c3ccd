"""Faults planted around the engine, each under the name of a check that must notice it."""

from contextlib import suppress

import trio
from attrs import evolve

from codex_trio import ThreadLocked, ToolContext, tool
from codex_trio.protocol import records
from codex_trio.protocol.items import FunctionCallOutput

from . import agent
from .client import Client
from .witness import WitnessedRollout
from .worker import Parts


class SavesLate(WitnessedRollout):
    held = ()

    async def write(self, batch):
        self.held += tuple(batch)
        if isinstance(batch[0], records.ThreadCreated) or len(self.held) > 20:
            await self._catch_up()

    async def release(self, *, adoptable=False):
        with trio.CancelScope(shield=True):
            await self._catch_up()
        await super().release(adoptable=adoptable)

    async def _catch_up(self):
        await self.rollout.append(self.held)
        self.held = ()


class IgnoresFencing(WitnessedRollout):
    async def write(self, batch):
        with suppress(ThreadLocked):
            await self.rollout.append(batch)


def storing(kind, replace):
    """Stores `replace(record)` for each record of that kind."""

    class Rollout(WitnessedRollout):
        async def write(self, batch):
            await self.rollout.append([replace(r) if isinstance(r, kind) else r for r in batch])

    return Parts(rollout=Rollout)


class SendsNoClientId(Client):
    async def route(self, text):
        return await self.thread.start_or_steer(text)


class NeverRecovers(Client):
    async def recover(self):
        pass


@tool(name="gated")
async def ungated(call: ToolContext, token: str) -> str:
    return await agent.take_effect(call, "gated", token)


@tool(name="plain")
async def idle(token: str) -> str:
    return "done"


UNDER_KILLS = [
    (
        Parts(rollout=SavesLate),
        {"lost input", "lost write", "unrecorded effect", "not one stored ending"},
    ),
    (Parts(client=SendsNoClientId), {"doubled input"}),
    (Parts(client=NeverRecovers), {"abandoned turn"}),
    (storing(records.CallStarted, lambda r: records.CallPutOff(r.call_id)), {"repeated effect"}),
    (
        Parts(tools=(ungated, idle, agent.idempotent)),
        {"effect without a yes", "result without an effect"},
    ),
    (
        storing(records.UsageRecorded, lambda r: records.ItemRecorded(FunctionCallOutput("x", ""))),
        {"malformed history"},
    ),
    (storing(records.CallFinished, lambda r: evolve(r, call_id="x")), {"worker failed"}),
]
IN_A_FLEET = [(Parts(rollout=IgnoresFencing), {"fenced write", "not one terminal event"})]

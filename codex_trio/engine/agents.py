"""The `Children` port: sub-agents, as stored threads in their parent's nursery.

The parent's rollout says which agents it has, and which of their turns it has been told of. So a
worker that loads the parent can load them too, and post whatever report is still owed.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import trio
from attrs import evolve

from ..ports import Errand, Rollout
from ..protocol import events, ops, records
from ..protocol.codec import checked_copy
from ..protocol.errors import (
    CodexError,
    InternalAgentDied,
    InvalidRequest,
    LimitExceeded,
    StoreError,
    ThreadNotFound,
)
from ..protocol.inputs import Mail
from ..protocol.items import ResponseItem
from ..protocol.settings import Keep, ThreadSettingsOverrides
from ..protocol.text import truncate
from ..protocol.turns import AgentInfo, AgentStatus, Turn
from ..rollout import ThreadState, check_well_formed
from .errands import run_errand
from .handover import go_on
from .loading import fold

if TYPE_CHECKING:
    from .session import Session


class Agents:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._family = session.family

    async def ask(self, errand: Errand) -> str:
        return await run_errand(self._session, errand)

    @trio.lowlevel.enable_ki_protection
    async def spawn(
        self,
        name: str,
        task: str,
        *,
        history: Sequence[ResponseItem] = (),
        model: str | None = None,
        effort: str | None = None,
        context: object = None,
    ) -> str:
        parent, path = self._session, f"{self._family.path}/{name}"
        if not re.fullmatch(r"[a-z0-9_]{1,64}", name):
            raise InvalidRequest("an agent's name is up to 64 lower-case letters, digits and _")
        check_well_formed(history)
        await self.restore()
        header = self._header(path, model, effort)
        first = [header, *(checked_copy(records.ItemRecorded(item)) for item in history)]
        state = await fold(header.thread_id, first)
        await trio.lowlevel.checkpoint_if_cancelled()

        # From the checks to the record is one step, and the record takes up the room.
        if path in parent.state.agents or path in self._family.agents:
            raise InvalidRequest(f"there already is an agent {path}")
        self._family.check_room_to_spawn()
        try:
            with self._opening(path):
                self._record(records.AgentSpawned(path, header.thread_id))
                async with parent.registry.claiming(header.thread_id) as claim:
                    claim.rollout = await parent.shared.store.create(header.thread_id)
                    child = self._launch(state, claim.rollout, 0, context)
                    child.journal.create(first)
            await self._post(child, task, trigger_turn=True)
        except BaseException as error:
            _dismiss(parent, path, header.thread_id)
            if isinstance(error, InternalAgentDied):
                raise InvalidRequest("this worker is going away; try again") from error
            raise
        return path

    async def send(self, target: str, content: str, *, trigger_turn: bool = False) -> None:
        recipient = await self._find(target)
        if trigger_turn and recipient.family.parent is None:
            raise InvalidRequest("only its user can give the root a turn; send it a message")
        await self._post(recipient, content, trigger_turn=trigger_turn)

    async def interrupt(self, target: str) -> AgentStatus:
        agent = await self._find(target, below=True)
        before = info_of(agent).status
        with suppress(InternalAgentDied):
            await agent.queue.perform(ops.Interrupt())
        return before

    @trio.lowlevel.enable_ki_protection
    async def close(self, target: str) -> AgentStatus:
        agent = await self._find(target, below=True)
        before = info_of(agent).status
        assert agent.family.parent is not None
        _dismiss(agent.family.parent, agent.family.path, agent.id)
        await agent.closed.wait()
        return before

    async def list(self) -> tuple[AgentInfo, ...]:
        root = self._family.root
        await root.agents.restore()
        return tuple(map(info_of, [root, *root.family.descendants()]))

    # Finding and writing to an agent

    async def _find(self, target: str, *, below: bool = False) -> "Session":
        root, own = self._family.root, self._family.path
        await root.agents.restore()
        await trio.lowlevel.checkpoint_if_cancelled()
        path = posixpath.normpath(posixpath.join(own, target))
        if below and not path.startswith(f"{own}/"):
            raise InvalidRequest(f"{path} is not below {own}")
        agents = {s.family.path: s for s in [root, *root.family.descendants()] if s.queue.is_open}
        if path not in agents:
            raise InvalidRequest(f"there is no agent {path}; there is {', '.join(agents)}")
        return agents[path]

    async def _post(self, recipient: "Session", content: str, *, trigger_turn: bool) -> None:
        if not content.strip():
            raise InvalidRequest("the message is empty")
        letter = Mail(self._family.path, recipient.family.path, content, trigger_turn)
        turn = self._session.slot.turn
        lineage = turn and {"parent_turn_id": turn.id, "root_turn_id": turn.opened.root_turn_id}
        try:
            await recipient.queue.perform(ops.InterAgentCommunication(letter), **lineage or {})
        except InternalAgentDied:
            raise InvalidRequest(f"{letter.recipient} is gone, and got no mail") from None
        if not await recipient.journal.flush():
            raise StoreError(f"the mail is posted, but not saved: {recipient.journal.problem}")

    # Opening

    def _header(self, path: str, model: str | None, effort: str | None) -> records.ThreadCreated:
        parent, system = self._session, self._session.shared.system
        patch = ThreadSettingsOverrides(model=model, effort=effort or Keep.KEEP, token_budget=None)
        settings = parent.state.settings.patched(checked_copy(patch))
        parent.equipment.requirements(settings)
        return records.ThreadCreated(
            records.FORMAT_VERSION,
            system.new_id(),
            system.now_ms(),
            settings,
            {"parent_thread_id": parent.id, "agent_path": path},
            parent_id=parent.id,
            agent_path=path,
        )

    @contextmanager
    def _opening(self, path: str) -> Iterator[None]:
        """From here on the agent is a live descendant, which no hand-over can miss (AGENT-6)."""
        if self._family.role not in ("root", "agent"):
            raise InvalidRequest(f"a {self._family.role} has no sub-agents")
        if not self._session.slot.takes_mail:
            raise InternalAgentDied("the thread is closing")
        self._family.opening[path] = trio.Event()
        try:
            yield
        finally:
            self._family.opening.pop(path).set()

    def _record(self, record: records.Record) -> None:
        self._session.journal.append(record)
        self._session.journal.flush_soon()

    def _launch(
        self, state: ThreadState, rollout: Rollout, stored: int, context: object = None
    ) -> "Session":
        parent, equipment = self._session, self._session.equipment
        equipment = equipment if context is None else evolve(equipment, context=context)
        child = parent.child("agent", state, rollout, equipment, stored)
        parent.registry.launch(child)  # This handle is never closed: closing the queue ends it.
        self._family.agents[child.family.path] = child
        parent.jobs.start("reports", partial(_report, child, parent))
        return child

    @trio.lowlevel.enable_ki_protection
    async def restore(self, *, wake: bool = True) -> None:
        """Load the agents that the thread had on another worker; with `wake`, let them go on."""
        family, is_whole = self._family, wake
        if family.is_restored:
            return
        for path, known in list(self._session.state.agents.items()):
            try:
                while path in family.opening:
                    await family.opening[path].wait()
                if path not in family.agents and self._session.state.agents.get(path) is known:
                    await self._load(path, known.thread_id)
                if (child := family.agents.get(path)) is not None:
                    await child.ready.wait()
                    await child.agents.restore(wake=wake)
                    is_whole &= child.family.is_restored
                    if wake:
                        await go_on(child)
            except ThreadNotFound:  # Its worker died before it was stored.
                _dismiss(self._session, path, known.thread_id)
            except CodexError as error:
                is_whole = False
                self._session.bus.warn(f"The agent {path} cannot go on for now: {error}")
        family.is_restored |= is_whole

    async def _load(self, path: str, thread_id: str) -> None:
        registry = self._session.registry
        with self._opening(path):
            await registry.live(thread_id)
            async with registry.claiming(thread_id) as claim:
                claim.rollout, stored = await self._session.shared.store.claim(thread_id)
                state = await fold(thread_id, stored)
                if state.has_trigger_mail:
                    self._family.check_room_to_run()
                self._launch(state, claim.rollout, len(stored))


def info_of(session: "Session") -> AgentInfo:
    """The status follows from the turns, so a failure is kept, also across a reload (AGENT-8)."""
    last = session.slot.unended() or next(reversed(session.state.ended_turns), None)
    if last is None:
        status = AgentStatus("pending_init")
    elif last.error is not None:
        status = AgentStatus("errored", last.error.message)
    elif last.status == "completed":
        status = AgentStatus("completed", last.last_agent_message)
    else:
        status = AgentStatus("running" if last.status == "in_progress" else "interrupted")
    return AgentInfo(session.family.path, session.id, status)


def _dismiss(parent: "Session", path: str, thread_id: str) -> None:
    """Strike an agent off its parent's record, and begin to close it."""
    known = parent.state.agents.get(path)
    if known and known.thread_id == thread_id and not parent.journal.is_closing:
        parent.journal.append(records.AgentClosed(path))
        parent.journal.flush_soon()
    if (child := parent.family.agents.get(path)) is not None and child.id == thread_id:
        child.queue.close()


async def _report(child: "Session", parent: "Session") -> None:
    """Tell the parent, once, of each turn that the child brings to an end (AGENT-8)."""
    path, ended = child.family.path, trio.lowlevel.ParkingLot()
    told = parent.family.told
    told.update(known.reported if (known := parent.state.agents.get(path)) else ())

    def stir(event: events.Event) -> None:
        if isinstance(event.msg, events.TurnComplete):
            ended.unpark_all()

    def untold() -> Iterator[Turn]:
        done = (turn for turn in child.slot.turns() if turn.status in ("completed", "failed"))
        return (turn for turn in done if turn.kind == "regular" and turn.id not in told)

    child.bus.observers.append(stir)
    child.on_closed.append(ended.unpark_all)
    while True:
        if (turn := next(untold(), None)) is not None:
            told.add(turn.id)
            text = truncate(_outcome(turn), parent.limits.tool_output_tokens)
            try:
                letter = Mail(path, parent.family.path, text, id=turn.id)
                await parent.queue.perform(ops.InterAgentCommunication(letter))
            except (LimitExceeded, StoreError):  # There is no room for it yet.
                told.remove(turn.id)
                await trio.sleep(parent.limits.flush_deadline)
            except CodexError:  # The parent is going. Its next worker sends what is owed.
                return
        elif child.end is None:
            await ended.park()
        else:
            if child.end.reason in ("shutdown", "crashed"):  # AGENT-9
                _dismiss(parent, path, child.id)
            return


def _outcome(turn: Turn) -> str:
    if turn.error is not None:
        return f"My turn failed: {turn.error.message}"
    return turn.last_agent_message or "My turn ended, with no final message."

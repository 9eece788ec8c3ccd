"""A thread's place in its tree, and all that the tree shares: limits, permissions, a budget.

No check here waits. What the limits count is read from the threads themselves at the moment of each
decision, so there is no permit to leak and no gap between a check and its use (AGENT-4).
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import trio
from attrs import evolve

from ..ports import Role
from ..protocol import events, records
from ..protocol.errors import AgentLimitReached, InvalidRequest
from ..protocol.settings import Settings
from ..protocol.turns import ROOT_PATH
from ..protocol.usage import Usage
from .bus import ABOUT_REQUESTS

if TYPE_CHECKING:
    from .session import Session


class Family:
    def __init__(self, session: "Session", parent: "Session | None", role: Role) -> None:
        self.parent = parent
        self.role = role
        self.path = session.state.created.agent_path
        self.root: Session = parent.family.root if parent else session
        #: The sub-agents that are loaded, and those on their way, by path.
        self.agents: dict[str, Session] = {}
        self.opening: dict[str, trio.Event] = {}
        self.errands: list[Session] = []
        #: The turns of sub-agents whose reports have been sent since the thread was loaded.
        self.told: set[str] = set()
        #: Whether each sub-agent on record is loaded, and has taken up its work again.
        self.is_restored = not session.state.agents
        self._session = session

    # Relatives

    def lineage(self) -> Iterator["Session"]:
        """This thread, and then each above it."""
        session: Session | None = self._session
        while session is not None:
            yield session
            session = session.family.parent

    def descendants(self) -> list["Session"]:
        """The loaded sub-agents at any depth, each after its parent."""
        found = list(self.agents.values())
        for session in found:
            found += session.family.agents.values()
        return found

    def askers(self) -> list["Session"]:
        """The threads below this one, whose requests are its host's to answer."""
        found = [*self.agents.values(), *self.errands]
        for session in found:
            found += [*session.family.agents.values(), *session.family.errands]
        return found

    @property
    def has_live_descendants(self) -> bool:
        return bool(self.agents or self.opening)

    @property
    def is_busy(self) -> bool:
        """Trigger mail counts, so that the scheduler can start its turn without asking."""
        turn = self._session.slot.turn
        is_running = turn is not None and turn.opened.kind == "regular"
        return is_running or self._session.state.has_trigger_mail

    @property
    def is_at_rest(self) -> bool:
        """Whether this thread is idle, or only an answer could move it."""
        turn = self._session.slot.turn
        return turn.opened.is_parked if turn else not self._session.slot.is_mail_due

    async def close_agents(self) -> None:
        """They stay on record, and come back with the thread."""
        while self.has_live_descendants:
            for agent in self.agents.values():
                agent.queue.close()
            for settled in [*self.opening.values(), *(a.closed for a in self.agents.values())]:
                await settled.wait()

    def leave(self) -> None:
        """This thread has closed."""
        assert self.parent is not None
        self.forward(events.Event("", events.ShutdownComplete()))
        if self.role != "agent":
            self.parent.family.errands.remove(self._session)
            return
        del self.parent.family.agents[self.path]
        if self.path in self.parent.state.agents:
            for above in self.parent.family.lineage():
                above.family.is_restored = False

    # Limits

    def check_capacity(self) -> None:
        """Raise unless this thread may have a regular turn."""
        if self.role == "agent" and not self.is_busy:
            self.check_room_to_run()

    def check_room_to_run(self) -> None:
        limit, agents = self.root.limits.running_agents, self.root.family.descendants()
        if len(agents) >= limit and sum(agent.family.is_busy for agent in agents) >= limit:
            raise AgentLimitReached(f"{limit} sub-agents are already running; wait for one")

    def check_room_to_spawn(self) -> None:
        limits = self.root.limits
        if self.path.count("/") - ROOT_PATH.count("/") >= limits.agent_depth:
            raise AgentLimitReached(f"sub-agents go at most {limits.agent_depth} deep")
        parents = [self.root, *self.root.family.descendants()]
        if sum(len(s.state.agents.keys() | s.family.agents) for s in parents) >= limits.agents:
            raise AgentLimitReached(f"there are already {limits.agents} sub-agents; close one")
        self.check_room_to_run()

    # Permissions

    def confined(self, settings: Settings) -> Settings:
        """A sub-agent's turn has the permissions of the nearest turn above it, or the root's."""
        if self.role != "agent":
            return settings
        turns = (above.slot.turn for above in list(self.lineage())[1:])
        given = next((turn.settings for turn in turns if turn), self.root.state.settings)
        return evolve(
            settings,
            cwd=given.cwd,
            approval_policy=given.approval_policy,
            approvals_reviewer=given.approvals_reviewer,
            sandbox_policy=given.sandbox_policy,
            collaboration_mode=evolve(
                settings.collaboration_mode, mode=given.collaboration_mode.mode
            ),
        )

    def check_confined(self, settings: Settings) -> None:
        if self.role == "agent" and self.confined(settings) != settings:
            raise InvalidRequest("a sub-agent's permissions are its root's; change them there")

    def inherit(self) -> None:
        state = self._session.state
        if self.role == "agent" and (settings := self.confined(state.settings)) != state.settings:
            self._session.journal.append(records.SettingsChanged(settings))

    # Upwards

    def charge(self, usage: Usage) -> None:
        for above in self.parent.family.lineage() if self.parent else ():
            if not above.journal.is_closing:
                above.journal.append(records.ChildUsageRecorded(usage))
                above.journal.flush_soon()

    def forward(self, event: events.Event) -> None:
        """Show this thread's event to the readers of each thread above it."""
        if self.parent is None or isinstance(msg := event.msg, events.RawResponseItem):
            return
        if not isinstance(msg, ABOUT_REQUESTS):  # The host answers these like any other.
            msg = events.AgentEvent(self.path, self._session.id, event.id, msg)
        for above in self.parent.family.lineage():
            above.bus.push(events.Event(above.slot.turn.id if above.slot.turn else "", msg))

"""The machine that checks agents which spawn, write to, interrupt and close each other."""

import json
from collections import Counter
from typing import Any

from ...engine.options import Limits
from ...engine.thread import Thread
from ...protocol import records
from ...protocol.items import FunctionCall
from ...tools import agent_tools
from ..scripted import call
from .actions import action
from .engine_machine import EngineMachine
from .stage import Stage

_AGENTS = ("/root/a", "/root/b", "/root/c", "/root/a/b")
_LIMITS = ((3, 2), (2, 2), (2, 1), (1, 1))
_WRITING = ("spawn_agent", "followup_task", "send_message")
_DEEDS = (
    *_WRITING,
    *_WRITING,
    "fan out",
    "fan out",
    "wait_agent",
    "interrupt_agent",
    "close_agent",
)


@action(
    36,
    group="tree",
    deed=_DEEDS,
    target=(*_AGENTS, "/root/a", "/root/b", "/root"),
    by=("/root", "/root", "/root", "/root/a", "/root/a", "/root/b"),
)
async def delegate(stage: Stage, thread: Thread, n: int, deed: str, target: str, by: str) -> None:
    """The model of `by` will call an agent tool in its next step. The root is prompted to."""
    if deed == "fan out":
        for number, name in enumerate("bac"):
            spawn = call("spawn_agent", task_name=name, message=f"t{n}00{number}")
            stage.puppet.deeds[by].append(spawn)
    else:
        arguments: dict[str, Any] = {"message": f"t{n}"} if deed in _WRITING else {}
        if deed == "spawn_agent":
            arguments["task_name"] = "abc"[(_AGENTS.index(target) if target in _AGENTS else n) % 3]
        elif deed != "wait_agent":
            arguments["target"] = target
        stage.puppet.deeds[by].append(call(deed, **arguments))
    await thread.start_or_steer(f"u{n}")


class TreeMachine(EngineMachine):
    """Adds sub-agents that spawn, write to, interrupt and close each other."""

    tools = (*EngineMachine.tools[:2], *agent_tools())  # type: ignore[assignment]
    _groups = ("any", "engine", "tree")

    def _thread_options(self) -> dict[str, Any]:
        agents, running = _LIMITS[self.sim.run.choose(len(_LIMITS), "the limits are tight")]
        limits = Limits(agents=agents, running_agents=running, agent_depth=2)
        return super()._thread_options() | {"limits": limits}

    def _at_rest(self) -> None:
        """Each turn that a loaded agent has brought to an end is known to its parent."""
        thread = self.thread
        if thread is None or not thread.statistics().open_handles or not self._stage.is_owner:
            return
        for child in thread._session.family.descendants():
            assert child.family.parent is not None
            known = child.family.parent.state.agents[child.family.path]
            for turn in child.slot.turns():
                is_told = turn.status not in ("completed", "failed") or turn.id in known.reported
                self.sim.monitors.require("AGENT-8", is_told, f"{turn.id} was never reported")

    def at_end(self) -> None:
        """What is stored has each letter at most once, and each one that was said to be sent."""
        received: Counter[str] = Counter()
        sent: list[str] = []
        for thread_id in self.sim.store.thread_ids:
            calls: dict[str, FunctionCall] = {}
            for record in self.sim.store.records(thread_id):
                match record:
                    case records.MailReceived(mail=mail) if mail.id or _is_ours(mail.content):
                        received[mail.id or mail.content] += 1
                    case records.ItemRecorded(FunctionCall() as made) if made.name in _WRITING:
                        calls[made.call_id] = made
                    case records.CallFinished(call_id, "completed") if call_id in calls:
                        sent.append(json.loads(calls[call_id].arguments)["message"])
        sent = list(filter(_is_ours, sent))
        require = self.sim.monitors.require
        require("G3", max(received.values(), default=1) == 1, f"mail was doubled: {received}")
        require("G3", received.keys() >= {*sent}, f"mail was lost: {[{*sent} - {*received}]}")


def _is_ours(content: str) -> bool:
    """Only the letters of `delegate` are all different."""
    return content[:1] == "t" and content[1:].isdigit()

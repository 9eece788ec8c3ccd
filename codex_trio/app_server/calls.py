"""Tool calls as items. One starts with its request or its work, whichever comes first."""

import codecs
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from attrs import asdict, define, evolve, field

from .. import events, turns
from .wire import Json

#: Takes a method, the id of a turn, and the other params.
Notify: TypeAlias = Callable[[str, str, Json], None]

M = TypeVar("M", bound=events.EventMsg)

_Decoder = codecs.getincrementaldecoder("utf-8")


def is_reviewer(agent: str) -> bool:
    return agent.endswith("/:review")


def qualified(agent: str, msg: M) -> M:
    """A model's ids are unique only in its own thread, so a sub-agent's get its path."""
    given: Any = msg
    if agent == turns.ROOT_PATH or is_reviewer(agent):
        return msg
    if isinstance(msg, events.ItemCompleted):
        given = evolve(given, item=evolve(given.item, id=f"{agent}:{given.item.id}"))
    elif call_id := getattr(msg, "call_id", None):
        given = evolve(given, call_id=f"{agent}:{call_id}")
    return cast(M, given)


def command_line(argv: Sequence[str], cwd: str) -> Json:
    script = argv[-1]
    actions = [{"type": "unknown", "command": script}]
    return {"command": shlex.join(argv), "cwd": cwd, "commandActions": actions}


@define
class _Open:
    item: Json
    turn_id: str
    #: Its work has begun, and will report its own end, perhaps after the call and the turn.
    is_working: bool = False
    refused_as: str | None = None
    output: codecs.IncrementalDecoder = field(factory=lambda: _Decoder("replace"))


class Calls:
    def __init__(self, notify: Notify) -> None:
        self._notify = notify
        self._open: dict[str, _Open] = {}

    def take(self, turn_id: str, msg: events.EventMsg) -> None:
        match msg:
            case events.ExecApprovalRequest():
                self._start(turn_id, _command(msg, "agent"))
            case events.ExecCommandBegin():
                source = "userShell" if msg.source == "user_shell" else "agent"
                self._start(turn_id, _command(msg, source)).is_working = True
            case events.ExecCommandOutputDelta() if call := self._open.get(msg.call_id):
                if text := call.output.decode(msg.chunk):
                    self._about(call, "item/commandExecution/outputDelta", delta=text)
            case events.TerminalInteraction() if call := self._open.get(msg.call_id):
                method = "item/commandExecution/terminalInteraction"
                self._about(call, method, processId=msg.process_id, stdin=msg.stdin)
            case events.ExecCommandEnd():
                self._complete(
                    msg.call_id,
                    status=msg.status,
                    processId=msg.process_id,
                    aggregatedOutput=msg.aggregated_output,
                    exitCode=msg.exit_code,
                    durationMs=round(msg.duration * 1000),
                )
            case events.ApplyPatchApprovalRequest():
                self._start(turn_id, _file_change(msg))
            case events.PatchApplyBegin():
                self._start(turn_id, _file_change(msg)).is_working = True
            case events.PatchApplyEnd():
                self._complete(msg.call_id, status=msg.status)
            case events.DynamicToolCallRequest():
                item = _item("dynamicToolCall", msg.call_id, tool=msg.tool, arguments=msg.arguments)
                self._start(turn_id, item)
            case events.DynamicToolCallResponse() if call := self._open.get(msg.call_id):
                call.item |= {"contentItems": msg.content_items, "success": msg.success}
            case events.McpToolCallBegin(call_id, _, invocation):
                self._start(turn_id, _item("mcpToolCall", call_id, **asdict(invocation)))
            case events.ToolProgress() if call := self._open.get(msg.call_id):
                self._about(call, "item/mcpToolCall/progress", message=msg.message)
            case events.McpToolCallEnd():
                outcome = _mcp_outcome(msg.result)
                self._complete(msg.call_id, durationMs=round(msg.duration * 1000), **outcome)
            case events.ViewImageToolCall():
                self._start(turn_id, {"type": "imageView", "id": msg.call_id, "path": msg.path})
                self._complete(msg.call_id)

    def is_about_one(self, msg: events.EventMsg) -> bool:
        if isinstance(msg, events.ItemCompleted):
            return msg.item.id in self._open
        return getattr(msg, "call_id", None) in self._open

    def refused(self, call_id: str, status: str) -> None:
        """The client gave no yes. The item ends with `status`, even if the turn ends with it."""
        if call := self._open.get(call_id):
            call.refused_as = status

    def ended(self, item: turns.ToolCallItem) -> None:
        if (call := self._open.get(item.id)) is None or call.is_working:
            return
        if (status := call.refused_as or item.status) == "aborted":
            del self._open[item.id]
        else:
            self._complete(item.id, status=status)

    def _start(self, turn_id: str, item: Json) -> _Open:
        if item["id"] not in self._open:
            self._open[item["id"]] = _Open(item, turn_id)
            self._notify("item/started", turn_id, {"item": item})
        return self._open[item["id"]]

    def _about(self, call: _Open, method: str, **params: object) -> None:
        self._notify(method, call.turn_id, {"itemId": call.item["id"], **params})

    def _complete(self, call_id: str, **outcome: object) -> None:
        if call := self._open.pop(call_id, None):
            self._notify("item/completed", call.turn_id, {"item": call.item | outcome})


def _item(type: str, id: str, **members: object) -> Json:
    return {"type": type, "id": id, "status": "inProgress", **members}


def _command(msg: events.ExecApprovalRequest | events.ExecCommandBegin, source: str) -> Json:
    line = command_line(msg.command, msg.cwd)
    return _item("commandExecution", msg.call_id, source=source, **line)


def _mcp_outcome(ended: Mapping[str, Any]) -> Json:
    if "Err" in ended:
        return {"status": "failed", "error": {"message": ended["Err"]}}
    result = ended["Ok"]
    shown = {key: result.get(key) for key in ("structuredContent", "_meta")}
    shown["content"] = result.get("content", ())
    return {"status": "failed" if result.get("isError") else "completed", "result": shown}


def _file_change(msg: events.ApplyPatchApprovalRequest | events.PatchApplyBegin) -> Json:
    return _item("fileChange", msg.call_id, changes=file_changes(msg.changes))


def file_changes(changes: Mapping[str, Mapping[str, Any]]) -> list[Json]:
    return [
        {
            "path": path,
            "kind": {key: change[key] for key in ("type", "move_path") if key in change},
            "diff": change.get("unified_diff", change.get("content")),
        }
        for path, change in changes.items()
    ]

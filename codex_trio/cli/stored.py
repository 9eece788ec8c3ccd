"""`codex-trio threads`: looking at stored threads claims none of them."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from .. import CodexError, Engine, ThreadInfo, inputs, items, open_engine, to_json, turns
from ..tools import UserCommand, user_commands
from .escaping import one_line, shortened
from .output import Output, columns
from .recovery import prompt_of
from .status import COMPLETED
from .storage import Store, name_of, naming_the_store, newest_threads

_MARGIN = 9
_WHERE_TO_LOOK = "`codex-trio threads list` has the ids"


async def list_threads(store: Store, limit: int, *, as_json: bool) -> int:
    output = Output()
    async with open_engine(store=store) as engine:
        found = await newest_threads(engine, limit + 1)
        rows = [await _summary(engine, info) for info in found[:limit]]
    if as_json:
        output.write_json(rows)
    elif rows:
        output.write_lines(columns([("ID", "UPDATED", "TURNS", "STATE", ""), *map(_cells, rows)]))
    else:
        output.stderr.write(f"There are no threads in {name_of(store)}.\n")
    if len(found) > limit:
        output.stderr.write("There are more; raise --limit to see them.\n")
    await output.flush()
    return COMPLETED


async def show_thread(store: Store, id: str, *, as_json: bool) -> int:
    output = Output()
    async with open_engine(store=store) as engine:
        with naming_the_store(store, id, _WHERE_TO_LOOK):
            thread = await engine.read_thread(id)
        commands = {} if as_json else user_commands(await store.read(id))
    if as_json:
        output.write_json(thread)
    else:
        settings, tokens = thread.settings, thread.usage.total_tokens
        lines = [one_line(f"Thread {id}: {settings.model} in {settings.cwd}, {tokens:,} tokens")]
        for number, turn in enumerate(thread.turns, 1):
            lines += ["", f"Turn {number}, {_time(turn.started_at_ms)}, {_state(turn)}"]
            for label, text in _parts(turn, commands.get(turn.id, ())):
                lines += _labelled(label, text)
        for request in thread.requests:
            lines += _labelled("asks", getattr(request, "command", [request.tag])[-1])
        output.write_lines(lines)
    await output.flush()
    return COMPLETED


async def delete_thread(store: Store, id: str, *, as_json: bool) -> int:
    output = Output()
    async with open_engine(store=store) as engine:
        with naming_the_store(store, id, _WHERE_TO_LOOK):
            await engine.delete_thread(id)
    if as_json:
        output.write_json({"deleted": id})
    else:
        output.write_lines([f"Deleted {id}."])
    await output.flush()
    return COMPLETED


async def _summary(engine: Engine, info: ThreadInfo) -> dict[str, Any]:
    row = json.loads(to_json(info)) | {"owner": info.owner}
    try:
        all_turns = (await engine.read_thread(info.id)).turns
    except CodexError as error:  # One damaged thread must not hide the others.
        return dict(row, state="unreadable", turns=None, prompt=None, error=str(error))
    state = "open" if info.owner else _state(all_turns[-1]) if all_turns else "empty"
    prompt = prompt_of(all_turns[0]) if all_turns else None
    return dict(row, state=state, turns=len(all_turns), prompt=prompt, error=None)


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    count = "" if row["error"] else str(row["turns"])
    about = one_line(row["error"]) if row["error"] else shortened(row["prompt"] or "")
    return row["id"], _time(row["updated_at_ms"]), count, row["state"], about


def _state(turn: turns.Turn) -> str:
    return "unfinished" if turn.status == "in_progress" else turn.status


def _time(milliseconds: int) -> str:
    return f"{datetime.fromtimestamp(milliseconds / 1000):%Y-%m-%d %H:%M}"


def _parts(turn: turns.Turn, commands: Sequence[UserCommand]) -> Iterator[tuple[str, str]]:
    for item in turn.items:
        match item:
            case turns.UserMessageItem():
                yield "you", item.text
            case turns.MailItem(mail=mail):
                yield "mail", f"{mail.author}: {mail.content}"
            case turns.AgentMessageItem():
                yield "model", f"{item.text} (cut short)" if item.partial else item.text
            case turns.ToolCallItem():
                yield "call", f"{item.tool} {item.arguments} ({item.status.replace('_', ' ')})"
                if item.output:
                    yield "output", _text_of(item.output)
            case turns.ExitedReviewItem(output=found) if found:
                yield "review", str(found)
            case turns.CompactionItem():
                yield "compact", "History was replaced by a summary."
    for command, exit_code, printed in commands:
        yield "you", f"!{command}" + (f" (exit code {exit_code})" if exit_code else "")
        if printed:
            yield "output", printed
    for unseen in (*turn.pending, *turn.undelivered):
        if isinstance(unseen, inputs.UserInput):
            yield "unseen", unseen.text
    if turn.error:
        yield "error", turn.error.message


def _text_of(output: items.ToolOutput) -> str:
    if isinstance(output, str):
        return output
    return "\n".join(getattr(part, "text", f"({part.tag})") for part in output)


def _labelled(label: str, text: str) -> Iterator[str]:
    """Each line has a margin, so that no stored text can pass for another speaker's."""
    for line in text.replace("\r\n", "\n").removesuffix("\n").split("\n"):
        yield f"{label:>{_MARGIN}} │ {line}"
        label = ""

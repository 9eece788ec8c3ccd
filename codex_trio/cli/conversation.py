"""The thread behind `codex-trio run`, from opening it to saying how to resume it."""

import shlex
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import click
import trio
from attrs import field, frozen

from .. import (
    Engine,
    EventStream,
    Thread,
    ThreadNotFound,
    ThreadOptions,
    events,
    open_engine,
    turns,
)
from ..providers import Responses
from ..stores import FileStore
from ..tools import coding_tools
from .hosting import open_trace
from .status import COMPLETED, FAILED
from .storage import Store, name_of, store_at
from .transcript import Transcript

INSTRUCTIONS = """\
You are a coding assistant in a terminal. The working folder is {cwd}.
Use exec_command to look at files, change them and run checks. The user approves each command, so
keep commands few and easy to read, and do not repeat one that was declined.
A message that arrives while you work corrects your course: follow it.
End with a short answer in plain text that says what you did and what you could not check.
"""


@frozen
class Choices:
    """What the command line chose."""

    model: str | None
    default_model: str
    base_url: str | None
    store: str | None = field(repr=False)
    resume: str | None
    last: bool
    recover: bool | None
    trace: Path | None

    @property
    def is_resuming(self) -> bool:
        return self.last or self.resume is not None


@asynccontextmanager
async def open_chosen_thread(choices: Choices) -> AsyncIterator[Thread]:
    store = store_at(choices.store)
    # As a default of the engine, it yields to the model that a resumed thread has stored.
    model = Responses(choices.default_model, base_url=choices.base_url)
    with open_trace(choices.trace) as trace:
        async with open_engine(
            store=store, model=model, tools=coding_tools(), trace=trace
        ) as engine:
            yield await _open(engine, store, choices)


async def _open(engine: Engine, store: Store, choices: Choices) -> Thread:
    options = ThreadOptions()
    if choices.model is not None:
        options["model"] = Responses(choices.model, base_url=choices.base_url)
    if not choices.is_resuming:
        options["instructions"] = INSTRUCTIONS.format(cwd=Path.cwd())
        return await engine.start_thread(**options)
    id = await _last_id(engine, store) if choices.resume is None else choices.resume
    try:
        return await engine.resume_thread(id, **options)
    except ThreadNotFound:
        problem = f"there is no thread {id!r} in {name_of(store)}"
        raise click.ClickException(f"{problem}; check the id, or leave out --resume") from None


async def _last_id(engine: Engine, store: Store) -> str:
    page = await engine.list_threads(limit=1)
    if not page.threads:
        raise click.ClickException(f"there are no threads in {name_of(store)}; leave out --last")
    return page.threads[0].id


def introduction(thread: Thread, choices: Choices) -> str:
    model, cwd = thread.settings.model, thread.settings.cwd
    if not choices.is_resuming:
        return f"Chatting with {model} in {cwd}"
    return f"Resuming with {model} in the thread's own folder, {cwd}"


async def wind_up(
    thread: Thread, stream: EventStream, show: Callable[[events.Event], object]
) -> None:
    """Shut the thread down, even if cancelled, and show the events that are left."""
    with trio.CancelScope(shield=True):
        await thread.shutdown()
        async for event in stream:
            show(event)


def say_how_to_resume(thread: Thread, choices: Choices, transcript: Transcript) -> None:
    """Unless the model was never reached: then the error is all that there is to say."""
    if not thread.turns or _failed_at_once(thread.turns[-1]):
        return
    command = ["codex-trio", "run", "--resume", thread.id]
    if choices.base_url:  # A thread does not store it.
        command += ["--base-url", choices.base_url]
    proviso = ""
    if choices.store is not None:
        if isinstance(store := store_at(choices.store), FileStore):
            command += ["--store", str(store.folder)]
        else:
            proviso = ", with the same --store"
    transcript.note(f"To continue{proviso}: {shlex.join(command)}")


def _failed_at_once(turn: turns.Turn) -> bool:
    only_input = all(isinstance(item, turns.UserMessageItem) for item in turn.items)
    return turn.status == "failed" and only_input


async def exit_status(thread: Thread) -> int:
    """Once the thread has ended: whether its last turn failed, or it was not saved."""
    end = await thread.wait_closed()
    failed = any(turn.status == "failed" for turn in thread.turns[-1:])
    return FAILED if failed or end.unsaved else COMPLETED

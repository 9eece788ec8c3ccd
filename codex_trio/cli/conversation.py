"""The thread behind `codex-trio run`, from opening it to saying how to resume it."""

import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import click
import trio
from attrs import frozen

from .. import Config, StoredThread, Thread, ThreadNotFound, open_engine, turns
from ..stores import FileStore
from .choices import Choices
from .display import Page
from .hosting import open_trace
from .status import COMPLETED, FAILED
from .storage import Store, name_of, newest_threads, store_at


@frozen
class Conversation:
    thread: Thread
    config: Config
    choices: Choices
    store: Store

    @property
    def introduction(self) -> str:
        model, cwd = self.thread.settings.model, self.thread.settings.cwd
        if not self.choices.is_resuming:
            return f"Chatting with {model} in {cwd}"
        place = cwd if self.choices.cd else f"the thread's own folder, {cwd}"
        return f"Resuming with {model} in {place}"

    def warn(self, page: Page) -> None:
        for warning in self.choices.warnings(self.config):
            page.note(f"Warning: {warning}", "yellow")

    def say_how_to_resume(self, page: Page) -> None:
        """Unless the model was never reached: then the error is all that there is to say."""
        thread, choices = self.thread, self.choices
        if not thread.turns or _failed_at_once(thread.turns[-1]):
            return
        command = ["codex-trio", "run", "--resume", thread.id, *choices.flags_to_resume()]
        unprinted = ["-c"] if choices.config else []  # These may hold secrets.
        if choices.store is not None:
            if isinstance(self.store, FileStore):
                command += ["--store", str(self.store.folder)]
            else:
                unprinted.append("--store")
        proviso = f", with the same {' and '.join(unprinted)}" if unprinted else ""
        page.note(f"To continue{proviso}: {shlex.join(command)}")

    async def exit_status(self) -> int:
        """Once the thread has ended: whether its last turn failed, or it was not saved."""
        end = await self.thread.wait_closed()
        failed = any(turn.status == "failed" for turn in self.thread.turns[-1:])
        return FAILED if failed or end.unsaved else COMPLETED


@asynccontextmanager
async def open_conversation(choices: Choices) -> AsyncIterator[Conversation]:
    store = store_at(choices.store)
    stored = await _find(store, choices) if choices.is_resuming else None
    config = await trio.to_thread.run_sync(choices.load, stored.settings if stored else None)
    with open_trace(choices.trace) as trace:
        # As the engine's defaults, the options yield to what a resumed thread has stored.
        async with open_engine(store=store, **config.options | {"trace": trace}) as engine:
            if stored is None:
                thread = await engine.start_thread()
            else:
                thread = await engine.resume_thread(stored.id, **choices.over_stored(config))
            yield Conversation(thread, config, choices, store)


async def _find(store: Store, choices: Choices) -> StoredThread:
    """The thread's folder decides which project's configuration applies, so it is read first."""
    async with open_engine(store=store) as engine:
        if (id := choices.resume) is None:
            if not (newest := await newest_threads(engine, 1)):
                problem = f"there are no threads in {name_of(store)}"
                raise click.ClickException(f"{problem}; leave out --last")
            id = newest[0].id
        try:
            stored = await engine.read_thread(id)
        except ThreadNotFound:
            problem = f"there is no thread {id!r} in {name_of(store)}"
            raise click.ClickException(f"{problem}; check the id, or leave out --resume") from None
    if choices.cd is None and not await trio.Path(stored.settings.cwd).is_dir():
        problem = f"the thread's folder {stored.settings.cwd!r} is gone"
        raise click.ClickException(f"{problem}; name another with --cd")
    return stored


def _failed_at_once(turn: turns.Turn) -> bool:
    only_input = all(isinstance(item, turns.UserMessageItem) for item in turn.items)
    return turn.status == "failed" and (only_input or turn.kind == "review")

"""The thread behind `codex-trio run`, from opening it to saying how to resume it."""

import shlex
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

import click
import trio
from attrs import frozen

from .. import (
    Config,
    Engine,
    Settings,
    StoredThread,
    Thread,
    ThreadInfo,
    ThreadOptions,
    open_engine,
    turns,
)
from ..stores import FileStore
from .choices import Choices
from .display import Page
from .hosting import open_trace
from .status import COMPLETED, FAILED
from .storage import Store, name_of, naming_the_store, newest_threads, store_at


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
    config: Config
    defaults: ThreadOptions = {}  # These yield to what a resumed thread has stored.

    async def load(stored: Settings | None) -> None:
        nonlocal config, defaults
        config = await trio.to_thread.run_sync(choices.load, stored)
        defaults = config.options | {"trace": outlasting.enter_context(open_trace(choices.trace))}

    async def options_for(stored: StoredThread) -> ThreadOptions:
        """The thread's folder decides which project's configuration applies."""
        await _check_folder(choices, stored.settings)
        await load(stored.settings)
        return choices.over_stored(config)

    async def configure(_: ThreadInfo) -> ThreadOptions:
        return defaults

    with ExitStack() as outlasting:
        async with open_engine(store=store, configure=configure) as engine:
            if (id := await _chosen_id(engine, store, choices)) is None:
                await load(None)
                thread = await engine.start_thread()
            else:
                with naming_the_store(store, id, "check the id, or leave out --resume"):
                    thread = await engine.resume_thread(id, options_for=options_for)
            yield Conversation(thread, config, choices, store)


async def _chosen_id(engine: Engine, store: Store, choices: Choices) -> str | None:
    if choices.resume is not None or not choices.last:
        return choices.resume
    if not (newest := await newest_threads(engine, 1)):
        raise click.ClickException(f"there are no threads in {name_of(store)}; leave out --last")
    return newest[0].id


async def _check_folder(choices: Choices, stored: Settings) -> None:
    if choices.cd is None and not await trio.Path(stored.cwd).is_dir():
        problem = f"the thread's folder {stored.cwd!r} is gone"
        raise click.ClickException(f"{problem}; name another with --cd")


def _failed_at_once(turn: turns.Turn) -> bool:
    only_input = all(isinstance(item, turns.UserMessageItem) for item in turn.items)
    return turn.status == "failed" and (only_input or turn.kind == "review")

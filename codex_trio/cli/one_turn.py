"""`codex-trio run PROMPT`."""

from functools import partial

import click

from .. import NotSubmitted, Started, ThreadBusy, events
from .choices import Choices
from .conversation import open_conversation
from .display import Page, Transcript
from .display.settings import safety
from .following import Follower
from .output import Output
from .questions import ask_plainly
from .recovery import should_recover
from .requests import Dialogue
from .status import FAILED

_BESIDE_JSON = (events.Error, events.Warning, events.TurnStarted, events.McpStartupUpdate)


async def run_one_turn(choices: Choices, prompt: str | None, *, as_json: bool) -> int:
    """Finish the unfinished turn, if that is wanted; then run `prompt`, if there is one."""
    output = Output()
    page = Page(output.stderr, speech=output.stdout if output.is_for_watching else output.stderr)

    def show(event: events.Event) -> None:
        if as_json:
            output.write_json(event)
        if not as_json or isinstance(event.msg, _BESIDE_JSON):
            transcript.show(event.msg)

    async def is_aborted(started: Started | NotSubmitted) -> bool:
        if isinstance(started, NotSubmitted):
            raise ThreadBusy(started.reason)
        return isinstance(await follower.follow(started.turn_id), events.TurnAborted)

    async with open_conversation(choices) as conversation:
        thread, aborted = conversation.thread, False
        answers = None if output.is_for_watching else output.stdout
        transcript = Transcript(page, thread.settings.cwd, answers)
        conversation.warn(page)
        if choices.is_resuming:
            page.preface = f"{conversation.introduction} · {safety(thread.settings)}"
        with thread.events() as stream:
            dialogue = Dialogue(page, partial(ask_plainly, output), thread.settings)
            follower = Follower(thread, stream, transcript, output, dialogue, show)
            try:
                if await should_recover(
                    thread, choices.recover, output, page, has_prompt=prompt is not None
                ):
                    aborted = await is_aborted(await thread.recover())
                elif prompt is None:
                    raise click.UsageError("there is no prompt, and no turn to recover")
                if prompt is not None and not aborted:
                    aborted = await is_aborted(await thread.start_if_idle(prompt))
            finally:
                await follower.wind_up()
                conversation.say_how_to_resume(page)
                await output.flush_before_exit()
        return FAILED if aborted else await conversation.exit_status()

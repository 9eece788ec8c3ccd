"""`codex-trio run PROMPT`."""

from functools import partial

import click

from .. import NotSubmitted, Started, ThreadBusy, events
from .approval import ask_if_possible, settle
from .conversation import (
    Choices,
    exit_status,
    introduction,
    open_chosen_thread,
    say_how_to_resume,
    wind_up,
)
from .output import Output
from .recovery import should_recover
from .transcript import Transcript


async def run_one_turn(choices: Choices, prompt: str | None, *, as_json: bool) -> int:
    """Finish the unfinished turn, if that is wanted; then run `prompt`, if there is one."""
    output = Output()
    if output.is_for_watching:
        transcript = Transcript(output.stderr, speech=output.stdout, answers=None)
    else:
        transcript = Transcript(output.stderr, speech=output.stderr, answers=output.stdout)
    ask = partial(ask_if_possible, output, transcript)

    def show(event: events.Event) -> None:
        if as_json:
            output.write_json(event)
        if not as_json or isinstance(event.msg, events.Error | events.Warning | events.TurnStarted):
            transcript.show(event.msg)

    async def follow(started: Started | NotSubmitted) -> None:
        if isinstance(started, NotSubmitted):
            raise ThreadBusy(started.reason)
        async for event in stream:
            show(event)
            await output.flush()
            match event.msg:
                case events.ExecApprovalRequest() as request:
                    await settle(thread, request, transcript, ask)
                case events.TerminalEvent(turn_id=started.turn_id):
                    return

    async with open_chosen_thread(choices) as thread:
        if choices.is_resuming:
            transcript.preface = introduction(thread, choices)
        with thread.events() as stream:
            try:
                if await should_recover(
                    thread, choices.recover, output, transcript, has_prompt=prompt is not None
                ):
                    await follow(await thread.recover())
                elif prompt is None:
                    raise click.UsageError("there is no prompt, and no turn to recover")
                if prompt is not None:
                    await follow(await thread.start_if_idle(prompt))
            finally:
                await wind_up(thread, stream, show)
                say_how_to_resume(thread, choices, transcript)
                await output.flush_before_exit()
        return await exit_status(thread)

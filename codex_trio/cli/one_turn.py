"""`codex-trio run PROMPT`."""

from functools import partial

from .. import NotSubmitted, ThreadBusy, events, to_json
from .approval import ask_if_possible, settle
from .conversation import (
    Choices,
    exit_status,
    introduction,
    open_chosen_thread,
    say_how_to_resume,
    wind_up,
)
from .escaping import inert_json
from .output import Output
from .transcript import Transcript


async def run_one_turn(choices: Choices, prompt: str, *, as_json: bool) -> int:
    output = Output()
    if output.is_for_watching:
        transcript = Transcript(output.stderr, speech=output.stdout, answers=None)
    else:
        transcript = Transcript(output.stderr, speech=output.stderr, answers=output.stdout)
    ask = partial(ask_if_possible, output, transcript)

    def show(event: events.Event) -> None:
        if as_json:
            output.stdout.write(inert_json(to_json(event).decode()) + "\n")
        if not as_json or isinstance(event.msg, events.Error | events.Warning):
            transcript.show(event.msg)

    async with open_chosen_thread(choices) as thread:
        if choices.resume is not None:
            transcript.preface = introduction(thread, choices)
        with thread.events() as stream:
            try:
                started = await thread.start_if_idle(prompt)
                if isinstance(started, NotSubmitted):
                    raise ThreadBusy(started.reason)
                async for event in stream:
                    show(event)
                    await output.flush()
                    match event.msg:
                        case events.ExecApprovalRequest() as request:
                            await settle(thread, request, transcript, ask)
                        case events.TerminalEvent(turn_id=started.turn_id):
                            await thread.shutdown()
            finally:
                await wind_up(thread, stream, show)
                say_how_to_resume(thread, choices, transcript)
                await output.flush_before_exit()
        return await exit_status(thread)

"""`codex-trio run` with no prompt: typing steers, and Ctrl-C interrupts."""

import signal

import trio

from .. import EventStream, InvalidRequest, NotSubmitted, StoreError, Thread, answers, events
from .approval import decision_in, settle
from .conversation import (
    Choices,
    exit_status,
    introduction,
    open_chosen_thread,
    say_how_to_resume,
    wind_up,
)
from .editor import Editor, Key, Line, Question, open_editor
from .escaping import one_line
from .hosting import first_of
from .output import Output, Sink
from .recovery import should_recover
from .slash import run_slash_command
from .status import killed_by
from .transcript import Transcript

_ADVICE = """\
Commands have no sandbox, and run only if you say yes.
/compact summarises the history, and /rollback [N] takes back turns."""


async def chat(choices: Choices) -> int:
    output = Output()
    async with open_chosen_thread(choices) as thread:
        plain = Transcript(output.stderr, speech=output.stderr, answers=None)
        recovers = await should_recover(thread, choices.recover, output, plain, has_prompt=False)
        await output.flush()
        return await _converse(thread, choices, output, recovers=recovers)


async def _converse(thread: Thread, choices: Choices, output: Output, *, recovers: bool) -> int:
    async with open_editor(f"{one_line(introduction(thread, choices))}\n{_ADVICE}") as editor:
        screen = Sink(editor.write, is_terminal=True)
        results = None if output.is_for_watching else output.stdout
        transcript = Transcript(screen, speech=screen, answers=results)
        talk = _Chat(thread, editor, transcript, output)
        with thread.events() as stream:
            try:
                if recovers and isinstance(refused := await thread.recover(), NotSubmitted):
                    transcript.error(f"Not recovered: {refused.reason.tag}")
                last_key = await first_of(talk.listen, lambda: talk.follow(stream))
            finally:
                await wind_up(thread, stream, lambda event: transcript.show(event.msg))
                say_how_to_resume(thread, choices, transcript)
                await output.flush_before_exit()
        return killed_by(signal.SIGINT) if last_key is Key.INTERRUPT else await exit_status(thread)


class _Chat:
    def __init__(
        self, thread: Thread, editor: Editor, transcript: Transcript, output: Output
    ) -> None:
        self._thread = thread
        self._editor = editor
        self._transcript = transcript
        self._output = output
        self._open_questions: dict[Question, trio.MemorySendChannel[answers.Decision]] = {}

    async def listen(self) -> Key:
        """Act on what the user enters, and return the key with which they leave."""
        async for entry in self._editor.entries:
            if isinstance(entry, Line):
                await self._take(entry)
            elif entry is Key.END or not await self._thread.interrupt():
                return entry
        return Key.END

    async def follow(self, stream: EventStream) -> Key:
        async for event in stream:
            self._transcript.show(event.msg)
            await self._output.flush()
            match event.msg:
                case events.TurnStarted() | events.TerminalEvent():
                    self._editor.set_busy(isinstance(event.msg, events.TurnStarted))
                case events.ExecApprovalRequest() as request:
                    await settle(self._thread, request, self._transcript, self._ask)
        return Key.END

    async def _take(self, line: Line) -> None:
        if line.question in self._open_questions and (decision := decision_in(line.text)):
            self._open_questions.pop(line.question).send_nowait(decision)
            return
        if await run_slash_command(line.text, self._thread, self._transcript):
            return
        try:
            routed = await self._thread.start_or_steer(line.text)
        except (InvalidRequest, StoreError) as error:
            self._transcript.error(f"Not sent: {error}")
            return
        if isinstance(routed, NotSubmitted):
            self._transcript.error(f"Not sent: {routed.reason.tag}")
        elif self._open_questions:
            self._transcript.note("That will steer the model. The question is still open.")

    async def _ask(self, text: str) -> answers.Decision:
        question = Question(text)
        self._open_questions[question], decisions = trio.open_memory_channel[answers.Decision](1)
        self._editor.set_question(question)
        try:
            return await decisions.receive()
        finally:
            self._open_questions.pop(question, None)
            self._editor.set_question(None)

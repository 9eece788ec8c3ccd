"""`codex-trio run` with no prompt: typing steers, and Ctrl-C interrupts."""

import signal
from typing import Any, TypeVar

import trio

from .. import CodexError, NotSubmitted, events
from .choices import Choices
from .concurrency import first_of
from .conversation import Conversation, open_conversation
from .display import Page, Transcript
from .display.settings import safety
from .editor import Editor, Key, Line, open_editor
from .escaping import one_line, shortened
from .following import Follower
from .output import Output, Sink
from .questions import Question
from .recovery import prompt_of, should_recover
from .requests import Dialogue
from .slash import SlashCommands
from .status import killed_by

T = TypeVar("T")


async def chat(choices: Choices) -> int:
    output = Output()
    async with open_conversation(choices) as conversation:
        thread, plain = conversation.thread, Page(output.stderr, speech=output.stderr)
        conversation.warn(plain)
        recovers = await should_recover(thread, choices.recover, output, plain, has_prompt=False)
        await output.flush()
        title = one_line(conversation.introduction)
        async with open_editor(title, one_line(safety(thread.settings))) as editor:
            last_key = await _Chat(conversation, editor, output).run(recovers=recovers)
        if last_key is Key.INTERRUPT:
            return killed_by(signal.SIGINT)
        return await conversation.exit_status()


class _Chat:
    def __init__(self, conversation: Conversation, editor: Editor, output: Output) -> None:
        self._conversation = conversation
        self._thread = conversation.thread
        self._editor = editor
        self._output = output
        screen = Sink(editor.write, is_terminal=True)
        self._page = Page(screen, speech=screen)
        answers = None if output.is_for_watching else output.stdout
        self._transcript = Transcript(self._page, self._thread.settings.cwd, answers)
        self._commands = SlashCommands(conversation, self._transcript)
        self._dialogue = Dialogue(self._page, self._ask, self._thread.settings)
        self._open_questions: dict[Question[Any], trio.MemorySendChannel[Any]] = {}

    async def run(self, *, recovers: bool) -> Key:
        """Returns the key with which the user left."""
        thread, output = self._thread, self._output

        async def follow() -> Key:
            await follower.follow()
            return Key.END

        with thread.events() as stream:
            follower = Follower(
                thread, stream, self._transcript, output, self._dialogue, self._show
            )
            self._recall()
            self._update_hint()
            try:
                if recovers and isinstance(refused := await thread.recover(), NotSubmitted):
                    self._page.error(f"Not recovered: {refused.reason.tag}")
                return await first_of(self._listen, follow)
            finally:
                await follower.wind_up()
                self._conversation.say_how_to_resume(self._page)
                await output.flush_before_exit()

    def _recall(self) -> None:
        """Where a resumed thread left off."""
        regular = [turn for turn in self._thread.turns if turn.kind == "regular"]
        if regular and (text := regular[-1].last_agent_message):
            self._page.note(f"You last said: {shortened(prompt_of(regular[-1]))}")
            self._page.speak(regular[-1].id, text)
            self._page.end_line()

    def _show(self, event: events.Event) -> None:
        self._transcript.show(event.msg)
        match event.msg:
            case events.TurnStarted() | events.TerminalEvent():
                self._editor.set_busy(isinstance(event.msg, events.TurnStarted))
                self._update_hint()
            case events.ThreadSettingsApplied() | events.ExecCommandEnd():
                self._update_hint()

    def _update_hint(self) -> None:
        self._editor.set_reminder(self._commands.reminder())

    async def _listen(self) -> Key:
        async for entry in self._editor.entries:
            if isinstance(entry, Line):
                try:
                    await self._take(entry)
                except CodexError as error:
                    self._page.error(str(error))
            elif entry is Key.END or not await self._thread.interrupt():
                return entry
        return Key.END

    async def _take(self, line: Line) -> None:
        if await self._commands.run(line.text):
            if self._open_questions and not line.text.startswith("!"):
                self._dialogue.repeat()  # After a `!`, the follower does, when the command ends.
            return
        question = line.question if line.question in self._open_questions else None
        if question is not None and (answer := question.read(line.text.strip())) is not None:
            self._open_questions.pop(question).send_nowait(answer)
        elif isinstance(routed := await self._thread.start_or_steer(line.text), NotSubmitted):
            self._page.error(f"Not sent: {routed.reason.tag}")
        elif self._open_questions:
            self._page.note("That will steer the model. The question is still open.")

    async def _ask(self, question: Question[T]) -> T:
        self._open_questions[question], answers = trio.open_memory_channel[T](1)
        self._editor.set_question(question)
        try:
            return await answers.receive()
        finally:
            self._open_questions.pop(question, None)
            self._editor.set_question(None)

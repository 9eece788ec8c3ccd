"""A thread's events, as text for a person."""

import codecs
from collections.abc import Iterator, Sequence

from attrs import Factory, frozen
from rich.text import Text

from .. import events, inputs, turns
from .escaping import inert, one_line
from .output import Sink, console_on

#: The library's advice names its keyword arguments; here the same things have other names.
_ADVICE = {
    " or pass api_key=": "",
    "api_key= or extra_headers=": "OPENAI_API_KEY",
    "base_url=": "--base-url",
    ", or raise idle_timeout=": "",
    "check the model's name": "name another with --model",
    "compact the thread or send less": "use /compact in the chat, or send less",
}


@frozen
class _Running:
    command: tuple[str, ...]
    decoder: codecs.IncrementalDecoder = Factory(
        lambda: codecs.getincrementaldecoder("utf-8")("replace")
    )


class Transcript:
    """Streams the model's words to `speech`, and all else to `notes`.

    If there is an `answers`, it gets the last message of each completed turn, whole: unlike the
    stream, that holds no commentary and nothing from an attempt that was retried.
    """

    def __init__(self, notes: Sink, speech: Sink, answers: Sink | None) -> None:
        #: Said before anything else, unless an error comes first and can stand alone.
        self.preface = ""
        self._notes = notes
        self._speech = speech
        self._answers = answers
        self._console = console_on(notes)
        self._open_line: Sink | None = None
        self._source = ""  # The message or command that the last output came from.
        self._streamed: set[str] = set()
        self._running: dict[str, _Running] = {}
        self._began: set[str] = set()

    def show(self, msg: events.EventMsg) -> None:
        match msg:
            case events.TurnStarted(turn_id):
                self._began = {turn_id}
                self._streamed.clear()
            case events.AgentMessageContentDelta(item_id=item_id, delta=text):
                self._streamed.add(item_id)
                self._speak(item_id, text)
            case events.ItemCompleted(item=item):
                self._complete(item)
            case events.ExecCommandBegin(call_id=call_id, command=command):
                self._began.add(call_id)
                self._running[call_id] = _Running(command)
                self._turn_to(call_id)
            case events.ExecCommandOutputDelta(call_id, _, chunk):
                self._relay(call_id, self._running[call_id].decoder.decode(chunk))
            case events.ExecCommandEnd():
                self._end_command(msg)
            case events.ItemStarted(item=turns.CompactionItem()):
                self.note("Summarising the history…")
            case events.ContextCompacted():
                self.note("The history is now a summary.")
            case events.StreamError():
                self._retry(msg)
            case events.Warning(message):
                self.note(f"Warning: {message}", "yellow")
            case events.Error(message):
                self.error(message)
            case events.TerminalEvent():
                self._end_turn(msg)

    def has_begun(self, turn_id: str) -> bool:
        return turn_id in self._began

    def note(self, line: str, style: str = "dim") -> None:
        self._begin("")
        self._console.print(Text(one_line(line), style))

    def error(self, message: str) -> None:
        for library_words, own_words in _ADVICE.items():
            message = message.replace(library_words, own_words)
        self.preface = ""
        self.note(f"Error: {message}", "red")

    def propose(self, request: events.ExecApprovalRequest) -> None:
        """Show all that a yes would run. The model chooses the shell and the folder too."""
        *shell, script = request.command
        if request.reason:
            self.note(f"The model says: {request.reason}")
        self.note(f"It wants to run, with {' '.join(shell)} in {request.cwd}:", "yellow")
        for line in _numbered(script.split("\n")):
            self.note(line, "bold")

    def _begin(self, source: str) -> None:
        """Output from another source starts on a line of its own."""
        if self.preface:
            preface, self.preface = self.preface, ""
            self.note(preface)
        if source != self._source:
            self._end_line()
        self._source = source

    def _write(self, sink: Sink, text: str) -> None:
        if text:
            sink.write(text)
            self._open_line = None if text.endswith("\n") else sink

    def _end_line(self) -> None:
        if self._open_line is not None:
            self._write(self._open_line, "\n")

    def _speak(self, item_id: str, text: str) -> None:
        self._begin(item_id)
        self._write(self._speech, inert(text))

    def _complete(self, item: turns.TurnItem) -> None:
        match item:
            case turns.AgentMessageItem(item_id, text):
                if item_id not in self._streamed:
                    self._speak(item_id, text)
                self._end_line()
            case turns.ToolCallItem(status="failed") if item.id not in self._began:
                self.note(f"The model's call to {item.tool} failed: {item.output}", "yellow")

    def _turn_to(self, call_id: str) -> None:
        """Commands run in parallel, so each stretch of output is headed by its command."""
        if self._source != call_id:
            first, *more = self._running[call_id].command[-1].strip().split("\n")
            self.note(f"$ {first} …" if more else f"$ {first}", "cyan")
            self._source = call_id

    def _relay(self, call_id: str, text: str) -> None:
        if text:
            self._turn_to(call_id)
        for line in inert(text.replace("\r\n", "\n")).splitlines(keepends=True):
            self._write(self._notes, line if self._open_line else f"  {line}")

    def _end_command(self, end: events.ExecCommandEnd) -> None:
        self._relay(end.call_id, self._running[end.call_id].decoder.decode(b"", final=True))
        self._turn_to(end.call_id)
        del self._running[end.call_id]
        outcome = "stopped" if end.exit_code == -1 else f"exit code {end.exit_code}"
        self.note(f"{outcome} after {end.duration:.1f} s", "red" if end.exit_code else "dim")

    def _retry(self, retry: events.StreamError) -> None:
        info = retry.codex_error_info
        if info is not None and info.code == "http_connection_failed":
            return  # These give up within seconds, and then the error says it all.
        cause = (retry.additional_details or "").rpartition("; ")[0]
        void = (
            ", which replaces the text above" if self._streamed & {*retry.dropped_item_ids} else ""
        )
        self.note(f"{retry.message}{void}: {cause or retry.additional_details}", "yellow")

    def _end_turn(self, end: events.TerminalEvent) -> None:
        match end:
            case _ if not self.has_begun(end.turn_id):
                self.note("The previous turn never finished, and now counts as interrupted.")
            case events.TurnAborted():
                self.note("Interrupted.", "yellow")
            case events.TurnComplete(error=None, last_agent_message=str(text)) if self._answers:
                self._answers.write(inert(text).removesuffix("\n") + "\n")
        for handed_back in end.undelivered:
            if isinstance(handed_back, inputs.UserInput):
                self.undelivered(handed_back.text)

    def undelivered(self, text: str) -> None:
        self.note("The model never saw this message:", "yellow")
        for line in text.split("\n"):
            self.note(f"  {line}", "none")


def _numbered(lines: Sequence[str]) -> Iterator[str]:
    """Each line has a margin, so that none can pass for the program's own words."""
    if len(lines) == 1:
        yield f"  │ {lines[0]}"
    else:
        yield from (f"{number:>3} │ {line}" for number, line in enumerate(lines, 1))

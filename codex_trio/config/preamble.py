"""What the extensions that brief the model have in common."""

import abc
import json
import re
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

from ..ports import Extension, ThreadContext
from ..protocol import events
from ..protocol.items import Message
from ..protocol.text import valid_unicode

MAX_WARNINGS = 20

_OWN_TAG = re.compile(
    r"<(?=[\s/]*+(?:instructions|skills_instructions|permissions|collaboration_mode"
    r"|environment_context|cwd|shell|current_date|timezone)\b)",
    re.IGNORECASE,
)


def as_text(text: str) -> str:
    """Escape only the wrappers' own tags, so that the model sees code as it is."""
    return _OWN_TAG.sub("&lt;", valid_unicode(text))


def as_line(value: object) -> str:
    """A name or a path, which cannot begin a line of its own."""
    text = str(value)
    return as_text(text if text.isprintable() else json.dumps(text))


def wrapped(tag: str, *lines: str) -> str:
    return "\n".join((f"<{tag}>", *lines, f"</{tag}>"))


class FromFiles(Extension, abc.ABC):
    """Reads files before a thread's first turn, and again before one in another folder."""

    def __init__(self) -> None:
        self._read_in: WeakKeyDictionary[ThreadContext, str] = WeakKeyDictionary()

    def drop_if_stale(self, thread: ThreadContext) -> bool:
        """Should the disk fail, the last folder's text must not stay. Its place does."""
        if is_stale := self._read_in.get(thread) != thread.turn_settings.cwd:
            self._read_in.pop(thread, None)
            thread.set_preamble(type(self).__name__)
        return is_stale

    async def on_turn_start(self, thread: ThreadContext, turn_id: str) -> None:
        if not self.drop_if_stale(thread):
            return
        key, cwd = type(self).__name__, thread.turn_settings.cwd
        problems: list[str] = []
        messages = await thread.run_blocking(partial(self._messages, Path(cwd), problems))
        thread.set_preamble(key, *messages)
        self._read_in[thread] = cwd
        if more := problems[MAX_WARNINGS:]:
            problems[MAX_WARNINGS:] = [f"There are {len(more):,} more such problems."]
        for problem in problems:
            thread.emit(events.Warning(valid_unicode(problem)), turn_id)

    @abc.abstractmethod
    def _messages(self, cwd: Path, problems: list[str]) -> list[Message]:
        """This blocks. What the user should know goes in `problems`."""

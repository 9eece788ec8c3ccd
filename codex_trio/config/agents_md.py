"""AGENTS.md: what the user and the project ask of an agent."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..protocol.errors import ConfigError
from ..protocol.items import Message
from .files import read_text
from .preamble import FromFiles, as_line, as_text, wrapped
from .projects import Projects

DEFAULT_MAX_BYTES = 32 * 1024

_NAMES = ("AGENTS.override.md", "AGENTS.md")


class AgentsMd(FromFiles):
    """Shows the model the AGENTS.md of `home`, and those from the project's root down to the cwd.

    The project's files share `max_bytes`. `fallbacks` are other names to try in each folder.
    """

    def __init__(
        self,
        *,
        home: str | os.PathLike[str] | None = None,
        max_bytes: int = DEFAULT_MAX_BYTES,
        fallbacks: Sequence[str] = (),
        projects: Projects = Projects(),  # noqa: B008
    ) -> None:
        super().__init__()
        self._home = None if home is None else Path(home).expanduser().absolute()
        self._max_bytes = max_bytes
        self._names = (*_NAMES, *fallbacks)
        self._projects = projects

    def _messages(self, cwd: Path, problems: list[str]) -> list[Message]:
        parts = (self._global(problems), "\n\n".join(self._project(cwd, problems)))
        if not (text := "\n\n--- project-doc ---\n\n".join(filter(None, parts))):
            return []
        heading = f"# AGENTS.md instructions for {as_line(cwd)}"
        return [Message.of("user", f"{heading}\n\n{wrapped('INSTRUCTIONS', as_text(text))}")]

    def _global(self, problems: list[str]) -> str:
        texts = (_read(self._home / name, None, problems) for name in _NAMES if self._home)
        return next(filter(None, texts), "")

    def _project(self, cwd: Path, problems: list[str]) -> Iterator[str]:
        room = self._max_bytes
        folders = self._projects.guiding_folders(cwd) if room > 0 else []
        for folder in folders:
            path = next(filter(os.path.lexists, (folder / name for name in self._names)), None)
            data = _read(path, folders[0], problems).encode() if path else b""
            if len(data) > room:
                problems.append(
                    f"{path}: only {room:,} of its {len(data):,} bytes reach the model; shorten "
                    f"it, or raise project_doc_max_bytes from {self._max_bytes:,}"
                )
            if data := data[:room]:
                room -= len(data)
                yield data.decode(errors="ignore")  # The cut may fall inside a character.


def _read(path: Path, project: Path | None, problems: list[str]) -> str:
    try:
        return (read_text(path, project) or "").strip()
    except ConfigError as error:
        problems.append(f"The model is not shown {error}")
        return ""

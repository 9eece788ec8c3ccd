"""Reading the user's and the project's files. Everything here blocks on the disk."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..protocol.errors import ConfigError
from ..protocol.toml import read_toml
from ..tools.files import read_file, resolved

MAX_FILE_BYTES = 1024 * 1024


def confined(path: Path, project: Path | None) -> Path:
    """Where `path` leads. What belongs to a `project` must not lead out of it."""
    target = resolved(path)
    if project is not None and not target.is_relative_to(project):
        raise ConfigError(f"{path}: leads to {target}, which is outside the project")
    return target


def read_text(path: Path, project: Path | None = None) -> str | None:
    """The text, with plain newlines, or `None` if there is no such file."""
    target = confined(path, project)
    if project is not None and target.suffix != path.suffix:  # A project has secrets too: `.env`.
        raise ConfigError(f"{path}: links to {target}, which is another kind of file")
    try:
        data = read_file(target, MAX_FILE_BYTES).data
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except (FileNotFoundError, NotADirectoryError):
        if path.is_symlink():  # Its owner believes that it is in effect.
            raise ConfigError(f"{path}: links to {target}, which is missing") from None
        return None
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None


def read_data(path: Path, parse: Callable[[str], Any] = read_toml) -> dict[str, Any] | None:
    if (text := read_text(path)) is None:
        return None
    try:
        data = parse(text)
    except ValueError as error:
        last_line = f"at line {len(text.splitlines())}"
        raise ConfigError(f"{path}: {error}".replace("at end of document", last_line)) from None
    except RecursionError:
        raise ConfigError(f"{path}: is nested too deeply") from None
    if not isinstance(data, dict):
        raise ConfigError(f"{path}: must hold a table of keys")
    return data

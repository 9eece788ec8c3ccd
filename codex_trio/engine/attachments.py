"""Reading the files that input names, so that history does not depend on them."""

from pathlib import Path

from attrs import evolve

from ..protocol.errors import InvalidRequest, LimitExceeded
from ..protocol.inputs import Audio, Content, Image, Input, LocalAudio, LocalImage, UserInput
from ..protocol.media import IMAGES, SOUNDS, data_url


def names_files(given: Input) -> bool:
    return isinstance(given, UserInput) and any(
        isinstance(part, LocalImage | LocalAudio) for part in given.content
    )


def with_files_read(given: UserInput, cwd: str, max_bytes: int) -> UserInput:
    """Blocks on the disk. `max_bytes` is for all of the files together."""
    content: list[Content] = []
    for part in given.content:
        if isinstance(part, LocalImage | LocalAudio):
            data = _read(Path(cwd, part.path), max_bytes)
            max_bytes -= len(data)
            if isinstance(part, LocalImage):
                part = Image(data_url(data, IMAGES, part.path))
            else:
                part = Audio(data_url(data, SOUNDS, part.path))
        content.append(part)
    return evolve(given, content=tuple(content))


def _read(path: Path, max_bytes: int) -> bytes:
    try:
        if not path.is_file():
            raise InvalidRequest(f"there is no file {str(path)!r}")
        if path.stat().st_size > max_bytes:
            raise LimitExceeded(f"{str(path)!r} is too large for one message")
        return path.read_bytes()
    except OSError as error:
        raise InvalidRequest(f"cannot read {str(path)!r}: {error.strerror}") from error

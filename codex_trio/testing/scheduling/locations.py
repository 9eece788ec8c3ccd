"""Where a task is in its own code, and how to show that in a terminal."""

import linecache
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import trio


class Location(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        path, here = Path(self.file), Path.cwd()
        return f"{path.relative_to(here) if path.is_relative_to(here) else path}:{self.line}"

    @property
    def short(self) -> str:
        return f"{Path(self.file).name}:{self.line}"

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).strip()


def locate(task: trio.lowlevel.Task) -> Location:
    """The innermost line outside Trio at which a living task is suspended."""
    frame, line = innermost(list(task.iter_await_frames()))
    return Location(frame.f_code.co_filename, line)


def innermost(frames: list[tuple[FrameType, int]]) -> tuple[FrameType, int]:
    """The last frame that is not plumbing, or the first if they all are."""
    return next((entry for entry in reversed(frames) if not _is_plumbing(entry[0])), frames[0])


def _is_plumbing(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return (
        package in ("trio", "outcome", "contextlib")
        or "__tracebackhide__" in frame.f_code.co_varnames
    )


def printable(text: str) -> str:
    """Escape what a terminal would act on, line breaks included."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)

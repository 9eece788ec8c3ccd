"""What to run."""

import os
from collections.abc import Mapping

from attrs import field, frozen

#: Linux's `MAX_ARG_STRLEN` with 4 KiB pages, less the closing NUL.
MAX_STRING_BYTES = 128 * 1024 - 1


@frozen
class Command:
    """A program, by its path in `argv[0]`, with its folder and its whole environment.

    Raises `ValueError` for text that the system cannot pass to a program.
    """

    argv: tuple[str, ...]
    cwd: str
    env: Mapping[str, str] = field(repr=False)

    def __attrs_post_init__(self) -> None:
        for argument in self.argv:
            _check_string(argument, "the command")
        _check_string(self.cwd, "the folder")
        check_environment(self.env)


def check_environment(env: Mapping[str, str]) -> None:
    """Raise `ValueError` unless a program can be given `env`. The error shows no value."""
    for name, value in env.items():
        if not name or "=" in name:
            raise ValueError("an environment variable's name must not be empty or contain '='")
        _check_string(name + "=" + value, f"the environment variable {name!r}")


def _check_string(text: str, what: str) -> None:
    if "\0" in text:
        raise ValueError(f"{what} contains a NUL character")
    if len(os.fsencode(text)) > MAX_STRING_BYTES:
        raise ValueError(f"{what} is longer than {MAX_STRING_BYTES} bytes")

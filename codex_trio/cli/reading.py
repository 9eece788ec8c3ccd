"""Opening a trace or a litmus file."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

import click

from ..testing import BadFile
from .escaping import one_line
from .status import Refused


@contextmanager
def reading(path: str) -> Iterator[BinaryIO]:
    """A file, or stdin for `-`. Whatever is wrong with it is told in one line."""
    if path == "-" and sys.stdin is None:
        raise Refused("cannot read '-': stdin is closed")
    try:
        with click.open_file(path, "rb") as file:
            yield cast(BinaryIO, file)
    except BadFile as error:
        raise Refused(one_line(f"{path}, {error}")) from None
    except OSError as error:
        raise Refused(f"cannot read {path!r}: {error.strerror}") from None

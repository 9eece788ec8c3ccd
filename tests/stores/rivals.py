"""Second processes that use the same folder."""

import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

PROGRAM = """
import os, sys, trio
from codex_trio.protocol.errors import StoreError, ThreadLocked
from codex_trio.stores import FileStore
from tests.stores.samples import *

async def main(store):
{body}

trio.run(main, FileStore(sys.argv[1]))
"""


@contextmanager
def process(folder, body):
    """Run `body` elsewhere. It can wait for us with `sys.stdin.read()`, which ends on exit."""
    program = PROGRAM.format(body=textwrap.indent(textwrap.dedent(body), "    "))
    with subprocess.Popen(
        [sys.executable, "-u", "-c", program, folder],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as child:
        yield child


def kill(child):
    child.kill()
    child.wait()

"""The process of a stdio server. It needs no SDK, so it can start while that is imported."""

import os
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path

import trio
from attrs import frozen

from ...ports import ThreadContext
from ...processes import Command, Console, ProcessTree, Reapers
from .faults import ServerError
from .servers import StdioServer

_INHERITED = ("HOME", "LOGNAME", "PATH", "SHELL", "USER", "LANG", "LC_ALL", "TERM", "TMPDIR", "TZ")
#: How long a server has to exit after the end of its input, and then after SIGTERM.
_AFTER_EOF, _AFTER_SIGTERM = 0.5, 1.5
_STDERR_BYTES = 600


@frozen
class ServerProcess:
    tree: ProcessTree
    stdin: "trio.lowlevel.FdStream"
    stdout: "trio.lowlevel.FdStream"


@asynccontextmanager
async def open_process(
    server: StdioServer, thread: ThreadContext, last_words: bytearray
) -> AsyncIterator[ServerProcess]:
    """Leaving the block ends its whole tree. `last_words` is kept at the end of its stderr."""

    def keep(data: bytes) -> None:
        last_words[:] = (last_words + data)[-_STDERR_BYTES:]

    command = await thread.run_blocking(partial(_command, server, thread.settings.cwd))
    reapers = await Reapers.of(thread.resources)
    async with AsyncExitStack() as stack:
        stderr = stack.enter_context(Console(keep))
        stack.callback(stderr.drain)
        with ExitStack() as theirs:
            their_stdin, ours = os.pipe()
            theirs.callback(os.close, their_stdin)
            stdin = stack.enter_context(closing(trio.lowlevel.FdStream(ours)))
            ours, their_stdout = os.pipe()
            theirs.callback(os.close, their_stdout)
            stdout = stack.enter_context(closing(trio.lowlevel.FdStream(ours)))
            stdio = {"stdin": their_stdin, "stdout": their_stdout, "stderr": stderr.stdout}
            try:
                tree = await stack.enter_async_context(reapers.open_tree(command, **stdio))
            except OSError as error:
                raise ServerError(f"cannot run {server.command!r}: {error.strerror}") from None
        process = ServerProcess(tree, stdin, stdout)
        stack.push_async_callback(_ask_to_exit, process)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(stderr.relay_output)
            yield process
            nursery.cancel_scope.cancel()


def _command(server: StdioServer, thread_cwd: str) -> Command:
    """Blocks on the disk."""
    names = (*_INHERITED, *server.env_vars)
    env = {name: os.environ[name] for name in names if name in os.environ} | dict(server.env)
    cwd = Path(thread_cwd, server.cwd or "")
    if not cwd.is_dir():
        raise ServerError(f"its folder {str(cwd)!r} does not exist")
    program = str(cwd / server.command) if os.sep in server.command else server.command
    # A relative entry would let the project's files choose the program.
    path = os.pathsep.join(filter(os.path.isabs, os.get_exec_path(env)))
    if (found := shutil.which(program, path=path)) is None:
        raise ServerError(f"there is no program {server.command!r}")
    return Command((found, *server.args), str(cwd), env)


async def _ask_to_exit(process: ServerProcess) -> None:
    tree = process.tree
    process.stdin.close()
    with trio.move_on_after(_AFTER_EOF, shield=True):
        await tree.wait()
        return
    tree.terminate()
    with trio.move_on_after(_AFTER_SIGTERM, shield=True):
        await tree.wait()

"""Running one hook's command."""

import os

import trio
from attrs import frozen

from ...ports import ThreadContext
from ...processes import CappedOutput, Command, Console, Reapers
from ...processes.output import MAX_KEPT_BYTES


class NoAnswer(Exception):
    """The hook never came to a decision that can be read. The text says why."""


@frozen
class Exit:
    code: int
    stdout: CappedOutput
    stderr: CappedOutput

    @property
    def printed(self) -> str:
        if self.stdout.size > MAX_KEPT_BYTES:
            raise NoAnswer(f"printed more than {MAX_KEPT_BYTES:,} bytes")
        return self.stdout.text().removeprefix("\ufeff").strip()


async def run_script(script: str, given: bytes, thread: ThreadContext, seconds: float) -> Exit:
    """Run `script` with `given` as its input. However this ends, its whole tree has ended."""
    stdout, stderr = CappedOutput(), CappedOutput()
    # Not a login shell: what a profile prints would be taken for the hook's answer.
    argv = (os.environ.get("SHELL") or "/bin/sh", "-c", script)
    try:
        command = Command(argv, thread.turn_settings.cwd, dict(os.environ))
        with trio.fail_after(seconds), Console(stdout.append) as out, Console(stderr.append) as err:
            code = await _converse(await Reapers.of(thread.resources), command, given, out, err)
            out.drain()
            err.drain()
    except trio.TooSlowError:
        raise NoAnswer("timed out") from None
    except (OSError, ValueError) as error:
        raise NoAnswer(f"could not be started by {argv[0]}: {error}") from None
    if code is None:
        raise NoAnswer("was lost, with the process that supervised it")
    return Exit(code, stdout, stderr)


async def _converse(
    reapers: Reapers, command: Command, given: bytes, out: Console, err: Console
) -> int | None:
    # Our copy of the reading end stays open, so a hook that ignores its input breaks no pipe.
    theirs, ours = os.pipe()
    try:
        async with (
            trio.lowlevel.FdStream(ours) as stdin,
            reapers.open_tree(command, stdin=theirs, stdout=out.stdout, stderr=err.stdout) as tree,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(_feed, stdin, given)
            nursery.start_soon(out.relay_output)
            nursery.start_soon(err.relay_output)
            await tree.wait()
            nursery.cancel_scope.cancel()
    finally:
        os.close(theirs)
    return tree.exit_code


async def _feed(stdin: trio.lowlevel.FdStream, given: bytes) -> None:
    await stdin.send_all(given)
    stdin.close()

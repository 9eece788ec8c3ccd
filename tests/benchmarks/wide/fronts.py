"""The three ways in. Each reads the same `config.toml`, so that a case is written once."""

import itertools
import os
import resource
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import AsyncExitStack, contextmanager, suppress

import msgspec

from codex_trio import inputs, load_config, open_engine
from codex_trio.cli.storage import store_at

from ...conformance.client import HELLO, text
from ...loopback import chats, says

PROGRAM = [sys.executable, "-m", "codex_trio"]
CONFIG = """\
model_provider = "mock"
model_context_window = 1_000_000_000
approval_policy = "never"
sandbox_mode = "{sandbox}"
allow_login_shell = false

[model_providers.mock]
base_url = "{url}"
wire_api = "{api}"
stream_max_retries = 0

{more}
"""


class Front:
    #: How often a case repeats what it can. The median counts.
    rounds = range(3)

    def __init__(self, root, model, new_database, *, by_cpu):
        self.model, self.new_database, self.stack = model, new_database, AsyncExitStack()
        self.home, self.cwd, self.store = root / "home", root / "work", str(root / "threads")
        self.home.mkdir()
        self.cwd.mkdir()
        kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        self.env = kept | {"HOME": str(root), "CODEX_HOME": str(self.home)}
        self.times = defaultdict(list)
        self._clock = self._cpu_time if by_cpu else time.perf_counter
        self.configure()

    def configure(self, more="", *, sandbox="danger-full-access", api="responses"):
        config = CONFIG.format(url=self.model.url, sandbox=sandbox, api=api, more=more)
        (self.home / "config.toml").write_text(config)
        self._says = chats if api == "chat" else says

    @contextmanager
    def timed(self, label):
        began = self._clock()
        yield
        self.times[label].append(self._clock() - began)

    def _cpu_time(self):
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    async def open(self, **options):
        """A new thread that has had one turn, so that nothing is left to import or to start."""
        await self.start(**options)
        await self.ask(None)

    async def ask(self, label, *replies, answer=("Done.",), **input):
        """Time a turn in which the model gives `replies`, and then `answer`."""
        self.model.script(*replies, self._says(*answer))
        with self.timed(label):
            said = await self.turn(**input)
        assert said == "".join(answer), said[-500:]
        assert not self.model.replies


class Library(Front):
    name = "library"

    async def connect(self):
        config = load_config(cwd=self.cwd, codex_home=self.home)
        opening = open_engine(store=store_at(self.store), **config.options)
        self.engine = await self.stack.enter_async_context(opening)

    async def start(self, **options):
        await self.connect()
        self.thread = await self.engine.start_thread(**options)

    async def resume(self, id):
        self.thread = await self.engine.resume_thread(id)

    async def turn(self, images=(), **options):
        content = [inputs.Text("Go."), *(inputs.LocalImage(str(path)) for path in images)]
        return (await self.thread.run(content, **options)).text

    async def begin(self):
        return (await self.thread.start_if_idle("Go.")).turn_id

    async def steer(self, turn_id, words):
        await self.thread.steer(words, turn_id)

    async def finish(self, turn_id):
        return (await self.thread.wait(turn_id)).text

    async def roll_back(self):
        await self.thread.rollback()
        return len(self.thread.turns)

    async def fork(self):
        return len((await self.engine.fork_thread(self.thread.id)).turns)

    async def compact(self):
        await self.finish((await self.thread.compact()).turn_id)

    async def read(self, id):
        return len((await self.engine.read_thread(id)).turns)

    async def page(self, limit, cursor=None):
        page = await self.engine.list_threads(limit=limit, cursor=cursor)
        return [info.id for info in page.threads], page.cursor

    async def find(self, number):
        page = await self.engine.list_threads(metadata={"ticket": number})
        return [info.id for info in page.threads]


class AppServer(Front):
    """Its client blocks, since nothing else has to run meanwhile."""

    name = "app-server"

    async def connect(self):
        self._ids = itertools.count()
        self._process = self.stack.enter_context(_server(self.store, self.cwd, self.env))
        self._call("initialize", **HELLO)

    async def start(self, **params):
        await self.connect()
        self._id = self._call("thread/start", **params)["thread"]["id"]

    async def resume(self, id):
        self._id = self._call("thread/resume", threadId=id)["thread"]["id"]

    async def turn(self, images=()):
        return await self.finish(await self.begin(images))

    async def begin(self, images=()):
        content = [*text("Go."), *({"type": "localImage", "path": str(path)} for path in images)]
        return self._on_thread("turn/start", input=content)["turn"]["id"]

    async def steer(self, turn_id, words):
        self._on_thread("turn/steer", input=text(words), expectedTurnId=turn_id)

    async def finish(self, turn_id):
        said = None
        while True:
            match self._receive():
                case {"method": "item/completed", "params": {"item": {"text": said}}}:
                    pass
                case {"method": "turn/completed", "params": {"turn": turn}}:
                    assert turn["status"] == "completed", turn
                    return said

    async def roll_back(self):
        return len(self._on_thread("thread/rollback", numTurns=1)["thread"]["turns"])

    async def fork(self):
        return len(self._on_thread("thread/fork")["thread"]["turns"])

    async def compact(self):
        self._on_thread("thread/compact/start")
        await self.finish(None)

    async def read(self, id):
        return len(self._call("thread/read", threadId=id, includeTurns=True)["thread"]["turns"])

    async def page(self, limit, cursor=None, **filters):
        page = self._call("thread/list", limit=limit, cursor=cursor, **filters)
        return [thread["id"] for thread in page["data"]], page["nextCursor"]

    async def find(self, number):
        return (await self.page(50, searchTerm=f"Ticket {number}:"))[0]

    def _on_thread(self, method, **params):
        return self._call(method, threadId=self._id, **params)

    def _call(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params}
        self._process.stdin.write(msgspec.json.encode(request) + b"\n")
        self._process.stdin.flush()
        while "method" in (message := self._receive()):
            pass
        assert "result" in message, message
        return message["result"]

    def _receive(self):
        return msgspec.json.decode(self._process.stdout.readline())

    def _cpu_time(self):
        return time.clock_gettime(~self._process.pid << 3 | 2)  # Linux's clock of a process.


@contextmanager
def _server(store, cwd, env):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [*PROGRAM, "app-server", "--store", store]
    with subprocess.Popen(command, cwd=cwd, env=env, **pipes) as process:
        yield process
        process.communicate()


class Cli(Front):
    """Each action is a process, so each time includes Python's start."""

    name = "CLI"
    rounds = range(1)
    _has_thread = False

    async def connect(self):
        pass

    async def open(self):
        pass

    async def resume(self, id):
        self._has_thread = True

    async def turn(self, flags=(), show=None):
        flags = [*flags, "--last"] if self._has_thread else flags
        self._has_thread = True
        return (show or self.run)("run", "--store", self.store, *flags, "Go.").removesuffix("\n")

    async def read(self, id):
        return self.run("threads", "show", id, "--store", self.store).count("\nTurn ")

    async def page(self, limit):
        table = self.run("threads", "list", "--limit", str(limit), "--store", self.store)
        return [line.split()[0] for line in table.splitlines()[1:]], None

    def run(self, *arguments):
        with self._start(arguments, subprocess.PIPE) as process:
            stdout, stderr = process.communicate()
        assert process.returncode == 0, stderr[-2000:]
        return stdout.decode()

    def run_on_terminal(self, *arguments):
        ours, theirs = os.openpty()
        shown = []
        with self._start(arguments, theirs) as process:
            os.close(theirs)
            with suppress(OSError):  # How Linux reports the end.
                while data := os.read(ours, 65536):
                    shown.append(data)
        os.close(ours)
        assert process.returncode == 0, shown[-1]
        return b"".join(shown).decode().replace("\r\n", "\n")

    def _start(self, arguments, output):
        files = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        return subprocess.Popen([*PROGRAM, *arguments], cwd=self.cwd, env=self.env, **files)

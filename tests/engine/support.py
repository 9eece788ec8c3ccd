"""What the engine's tests share."""

import trio

from codex_trio import (
    Extension,
    Mail,
    Stage,
    StoreError,
    Text,
    ThreadSettingsOverrides,
    TurnInputRequest,
    events,
    inputs,
    items,
    ops,
)
from codex_trio.protocol.trace import Emitted
from codex_trio.stores import MemoryStore

ENDINGS = (events.TurnComplete, events.TurnAborted)


async def until(stream, *kinds):
    """Read events up to and including the first of one of `kinds`; by default, a turn's ending."""
    seen = []
    async for event in stream:
        seen.append(event)
        if isinstance(event.msg, kinds or ENDINGS):
            return seen
    raise AssertionError(f"the stream ended before {kinds or ENDINGS}, after {names(seen)}")


async def expect(stream, *kinds):
    """The message of the event at which `until` stops."""
    return (await until(stream, *kinds))[-1].msg


def names(seen):
    return [type(event.msg).__name__ for event in seen]


def only(seen, kind):
    """The messages of one kind among events."""
    return [event.msg for event in seen if isinstance(event.msg, kind)]


def texts(history):
    """The text of each message and tool output."""
    return [
        item.text if isinstance(item, items.Message) else items.text_of(item.output)
        for item in history
        if isinstance(item, items.Message | items.CallOutput)
    ]


def user(text, client_id=None):
    return inputs.UserInput((Text(text),), client_id)


def turn_request(input, *, schema=None, parent=None, root=None, **settings):
    return TurnInputRequest(
        user(input) if isinstance(input, str) else input,
        ThreadSettingsOverrides(**settings),
        inputs.TurnStartOptions(schema, parent, root),
    )


def mail(content, *, trigger=False):
    return ops.InterAgentCommunication(Mail("/root/scout", "/root", content, trigger))


async def begin(thread, hold, input="First"):
    """Start a turn, and return its id once the model has reached the pause `hold`."""
    started = await thread.start_if_idle(input)
    await hold.reached.wait()
    return started.turn_id


async def left_by_a_crash(stored):
    """A new store with these records, as a worker that died after writing them would leave it."""
    store = MemoryStore()
    rollout = await store.create(stored[0].thread_id)
    await rollout.append(stored)
    await rollout.release(adoptable=True)
    return store


class Terminals:
    """A service for `CleanBackgroundTerminals`, which awaits `action` as it handles each one."""

    ops = (ops.CleanBackgroundTerminals,)
    tools = ()
    stage = Stage.TERMINALS

    def __init__(self, action=trio.lowlevel.checkpoint):
        self.handled, self.is_running, self._action = [], False, action

    async def serve(self, thread, *, task_status):
        self.is_running = True
        try:
            task_status.started(self)
            await trio.sleep_forever()
        finally:
            self.is_running = False

    async def handle(self, submission):
        await self._action()
        self.handled.append(submission.id)


class Trace(list):
    """Collects a thread's trace: `trace=Trace()`."""

    __call__ = list.append

    def __bool__(self):
        return True

    def of(self, kind):
        return [entry for entry in self if isinstance(entry, kind)]

    @property
    def events(self):
        return [entry.event for entry in self.of(Emitted)]


class Recorder(Extension):
    """Records each hook call as `(name, *arguments)`.

    `Recorder(on_turn_start=f)` also awaits `f(thread, *arguments)` in that hook.
    """

    def __init__(self, **actions):
        self.calls = []
        for name in vars(Extension):
            if name.startswith("on_"):
                setattr(self, name, self._hook(name, actions.pop(name, None)))
        assert not actions, f"no such hooks: {list(actions)}"

    def _hook(self, name, action):
        async def hook(thread, *arguments):
            self.calls.append((name, *arguments))
            if action is not None:
                await action(thread, *arguments)

        return hook

    @property
    def names(self):
        return [name for name, *_ in self.calls]


class Valve:
    """Lets operations through, unless told to `fail` or `hold` them until `open`."""

    def __init__(self):
        self.reached = trio.Event()
        self._is_failing = False
        self._opened = trio.Event()
        self._opened.set()

    def fail(self):
        self.reached, self._is_failing = trio.Event(), True

    def hold(self):
        self.reached, self._opened = trio.Event(), trio.Event()

    def open(self):
        self._is_failing = False
        self._opened.set()

    async def pass_through(self):
        self.reached.set()
        await self._opened.wait()
        if self._is_failing:
            raise StoreError("the disk is full")


class FaultyStore:
    """A `MemoryStore` with a `Valve` before its `appends`, and one before its `releases`."""

    def __init__(self):
        self.appends, self.releases = Valve(), Valve()
        self._store = MemoryStore()

    async def create(self, thread_id):
        return _FaultyRollout(self, await self._store.create(thread_id))

    async def claim(self, thread_id):
        rollout, records = await self._store.claim(thread_id)
        return _FaultyRollout(self, rollout), records

    def __getattr__(self, name):
        return getattr(self._store, name)


class _FaultyRollout:
    def __init__(self, store, rollout):
        self._store, self._rollout = store, rollout

    async def append(self, records):
        await self._store.appends.pass_through()
        await self._rollout.append(records)

    async def release(self, *, adoptable=False):
        await self._store.releases.pass_through()
        await self._rollout.release(adoptable=adoptable)

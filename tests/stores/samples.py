"""Records for the store tests, and for the processes that they start."""

from codex_trio.protocol.items import Message
from codex_trio.protocol.records import FORMAT_VERSION, ItemRecorded, ThreadCreated
from codex_trio.protocol.settings import CollaborationMode, ModeSettings, SandboxPolicy, Settings

SETTINGS = Settings(
    cwd="/",
    approval_policy="never",
    sandbox_policy=SandboxPolicy("read-only"),
    collaboration_mode=CollaborationMode("default", ModeSettings("model")),
)
HEADER = ThreadCreated(FORMAT_VERSION, "t", 0, SETTINGS)


def note(text):
    return ItemRecorded(Message.of("user", text))


async def save(store, *records):
    rollout = await store.create("t")
    await rollout.append(records)
    await rollout.release()


async def extend(store, *records):
    """Append to thread "t", and return what it held before."""
    rollout, loaded = await store.claim("t")
    await rollout.append(records)
    await rollout.release()
    return loaded


def names(folder):
    return sorted(path.name for path in folder.iterdir())

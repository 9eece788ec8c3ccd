"""A thread that moves between processes through a `FileStore`."""

import pytest

from codex_trio import open_thread
from codex_trio.protocol.errors import ThreadLocked
from codex_trio.protocol.items import Message
from codex_trio.stores import FileStore
from codex_trio.testing import ScriptedModel, say

from .rivals import kill, process
from .samples import names

FIRST_OWNER = """
    from codex_trio import open_thread
    from codex_trio.testing import ScriptedModel, say

    async with open_thread(model=ScriptedModel([say("Hello, Ann.")]), store=store) as thread:
        await thread.run("I am Ann.")
        print(thread.id)
        sys.stdin.read()
"""


@pytest.mark.parametrize("end", [lambda child: child.communicate(), kill], ids=["exit", "kill"])
async def test_another_process_resumes_the_thread(tmp_path, end):
    options = {"model": ScriptedModel([say("Ann.")]), "store": FileStore(tmp_path)}
    with process(tmp_path, FIRST_OWNER) as child:
        thread_id = child.stdout.readline().strip()
        with pytest.raises(ThreadLocked, match=f"process {child.pid} "):
            async with open_thread(resume=thread_id, **options):
                pass
        end(child)

    async with open_thread(resume=thread_id, **options) as thread:
        await thread.run("Who am I?")
        texts = [item.text for item in thread.history if isinstance(item, Message)]
    assert texts[-4:] == ["I am Ann.", "Hello, Ann.", "Who am I?", "Ann."]
    assert names(tmp_path) == [".lock", f"{thread_id}.jsonl"]

"""codex-trio: `thread.stream` with default settings, on FileStore."""

import harness  # isort: skip

import contextlib

import trio

from codex_trio import ThreadNotFound, events, open_engine, tool
from codex_trio.providers import Responses
from codex_trio.stores import FileStore


class CodexTrio(harness.Peer):
    async def start(self):
        @tool
        async def step(n: int) -> str:
            """Take one step."""
            return self.step(n)

        self.stack = contextlib.AsyncExitStack()
        self.engine = await self.stack.enter_async_context(
            open_engine(
                model=Responses("mock-model", base_url=self.url),
                instructions="Be brief.",
                tools=[step],
                store=FileStore(self.store) if self.store else None,
            )
        )

    async def stop(self):
        await self.stack.aclose()

    async def open(self, name):
        try:
            return await self.engine.resume_thread(name)
        except ThreadNotFound:
            return await self.engine.start_thread(id=name)

    async def turn(self, thread, prompt, on_delta):
        async with thread.stream(prompt) as stream:
            async for event in stream:
                is_delta = isinstance(event.msg, events.AgentMessageContentDelta)
                if is_delta and on_delta(event.msg.delta):
                    return
            await stream.result()

    async def seed(self, thread, turns):
        # Real turns, not seeded history: the rollout and `thread.turns` are as long as in real use.
        for _ in range(turns):
            await thread.run(harness.SHORT)

    async def release(self, thread):
        await thread.shutdown()

    async def gather(self, calls):
        async with trio.open_nursery() as nursery:
            for call in calls:
                nursery.start_soon(call)


if __name__ == "__main__":
    harness.main(CodexTrio, loop="trio", transport="httpx2")

"""The example worker, as real processes on PostgreSQL and a model on loopback."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import trio

from codex_trio import open_engine, open_thread
from codex_trio.stores import PostgresStore
from codex_trio.testing import ScriptedModel, pause

from ..loopback import Gate, Loopback, calls, says

EXAMPLE = Path(__file__).parents[2] / "docs/examples/worker.py"


@contextmanager
def worker(url, model):
    environment = {**os.environ, "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "unused"}
    command = [sys.executable, EXAMPLE, url]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


async def leave_a_turn(url):
    options = {"model": ScriptedModel([held := pause()]), "store": PostgresStore(url)}
    async with open_thread(id="chat", metadata={"shop": "Acme"}, **options) as thread:
        await thread.start_or_steer("Where is order 7?")
        await held.reached.wait()
        await thread.suspend()


async def read(url):
    async with open_engine(store=PostgresStore(url)) as engine:
        return await engine.read_thread("chat")


def test_one_worker_drains_and_the_next_finishes_its_turn(postgres):
    database = postgres.new_schema()  # The example uses the default schema.
    postgres.execute(f"CREATE DATABASE {database}")
    url = f"{postgres.url.rpartition('/')[0]}/{database}"
    trio.run(leave_a_turn, url)

    gate = Gate()
    with Loopback(calls("order_status", order_id="7"), says("It", gate), says("Shipped.")) as model:
        with worker(url, model) as first:
            gate.reached.wait_blocking()
            first.terminate()
            assert (first.stdout.read(), first.wait()) == ("chat: TurnSuspended\n", 0)
        with worker(url, model) as second:
            assert second.stdout.readline() == "chat: 'Shipped.'\n"
            second.terminate()
            assert (second.stdout.read(), second.wait()) == ("", 0)

    stored = trio.run(read, url)
    assert [turn.status for turn in stored.turns] == ["completed"]
    _, _, output, _ = stored.history
    assert output.output == "Acme has shipped order 7."

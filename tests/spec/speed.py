"""The figures in docs/traces.md: `python -m tests.spec.speed`."""

import io
import logging
import time

import trio

from codex_trio import open_thread
from codex_trio.spec import TraceWriter, Verifier, verify_trace
from codex_trio.testing import ScriptedModel, say

from .workload import play


def microseconds(work, entries):
    def once():
        start = time.process_time()
        work()
        return time.process_time() - start

    return f"{min(once() for _ in range(5)) / entries * 1e6:.1f} µs an entry, of {entries:,}"


def verify(traces, **options):
    for entries in traces:
        verifier = Verifier(**options)
        for entry in entries:
            verifier.feed(entry) if entry else verifier.crashed("t")


async def conversation(turns):
    entries = []
    async with open_thread(model=ScriptedModel(lambda _: say("Hi.")), trace=entries.append) as t:
        for number in range(turns):
            await t.wait((await t.start_or_steer("Hello.", client_id=str(number))).turn_id)
    return entries


def main():
    logging.disable()
    traces = [play(seed, Verifier()) for seed in range(150)]
    print("random runs:", microseconds(lambda: verify(traces), sum(map(len, traces))))
    for turns in (500, 5000):
        entries = trio.run(conversation, turns)
        print(f"{turns} turns:", microseconds(lambda e=entries: verify([e]), len(entries)))
    logged = {"dispatched", "replied", "emitted"}
    few = [entry for entry in entries if entry.tag in logged]
    print(
        "only Ops, replies and events:",
        microseconds(lambda: verify([few], logged=logged), len(few)),
    )
    file = io.BytesIO()
    list(map(TraceWriter(file), entries))
    work = lambda: verify_trace(io.BytesIO(file.getvalue()))  # noqa: E731
    print("from a file:", microseconds(work, len(entries)))


if __name__ == "__main__":
    main()

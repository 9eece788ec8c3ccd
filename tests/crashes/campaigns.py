"""The parent's side: starting workers and signalling them.

Workers are forked, which is far cheaper than starting Python. So this process must never start an
OS thread, and leaves even the audit to a child.
"""

import multiprocessing
import os
import random
import secrets
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import trio
from attrs import Factory, define

from codex_trio import open_thread
from codex_trio.stores import FileStore, PostgresStore
from codex_trio.testing import ScriptedModel, say

from .audit import audit
from .ledger import Ledger
from .worker import SOUND, Site, open_worker

KILLS_PER_ROUND = 10
#: Nothing that is waited for takes nearly this many seconds, unless it hangs.
PATIENCE = 100


@define
class Report:
    findings: list = Factory(list)
    counts: Counter = Factory(Counter)


class Broken(Exception):
    """A round cannot go on. The arguments are a finding."""


def warm_up():
    """The codec generates its functions on first use, and the children inherit them."""

    async def one_turn():
        async with open_thread(model=ScriptedModel([say("Hello.")])) as thread:
            await thread.run("Hello.")

    trio.run(one_turn)


class Child:
    def __init__(self, function, *arguments):
        self._results, sender = multiprocessing.Pipe(duplex=False)
        seed = random.random()

        def main():
            random.seed(seed)
            try:
                sender.send((trio.run(function, *arguments), None))
            except Exception:
                sender.send((None, traceback.format_exc(limit=-3)))

        with sender:
            self._process = multiprocessing.get_context("fork").Process(target=main)
            self._process.start()
        self.pid = self._process.pid

    def signal(self, number):
        os.kill(self.pid, number)

    def check(self):
        if self._results.poll():
            self.result()

    def result(self):
        if not self._results.poll(PATIENCE):
            raise Broken("hang", f"worker {self.pid} did not finish")
        try:
            value, error = self._results.recv()
        except EOFError:
            self._process.join()
            value, error = None, f"it ended with code {self._process.exitcode}, and no result"
        if error is not None:
            raise Broken("worker failed", error)
        return value

    def kill(self):
        self._process.kill()
        self._process.join()
        self._results.close()


class Round:
    """Fresh threads, the workers on them, and at the end an audit."""

    def __init__(self, site):
        self.site = site
        self.children = []

    def start(self, function, *arguments):
        self.children.append(child := Child(function, self.site, *arguments))
        return child

    def kill(self, child):
        child.check()
        self.children.remove(child)
        child.kill()

    def wait_for(self, what, condition, every=0.001):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            for child in self.children:
                child.check()
            if time.monotonic() > deadline:
                raise Broken("hang", f"waited in vain for {what}")
            time.sleep(every)

    def let_work(self, notes):
        """Go by progress, so that a slow machine tests as much; then by chance."""
        goal = self.site.ledger.progress + notes
        self.wait_for("progress", lambda: self.site.ledger.progress >= goal)
        time.sleep(random.uniform(0, 0.003))


async def _serve(site, visitors):
    async with open_worker(site) as worker:
        await worker.serve(visitors)


async def _finish(site):
    async with open_worker(site) as worker:
        await worker.finish()


@contextmanager
def _open_round(report, url, lease, threads, parts):
    with tempfile.TemporaryDirectory() as name:
        folder, prefix = Path(name), secrets.token_hex(4)
        make_store = partial(FileStore, folder / "threads")
        if url is not None:
            make_store = partial(PostgresStore, url, lease=lease, schema=f"crashes_{prefix}")
            make_store()  # Imports psycopg.
        thread_ids = [f"thread-{number}" for number in range(threads)]
        site = Site(
            make_store=make_store, thread_ids=thread_ids, ledger=Ledger(folder), parts=parts
        )
        round = Round(site)
        try:
            yield round
            for child in [*round.children]:
                round.kill(child)
            round.start(_finish).result()
            findings, counts = round.start(audit).result()
            report.findings += findings
            report.counts += counts
        except Broken as error:
            report.findings.append(error.args)
        finally:
            for child in round.children:
                child.kill()


def kill_repeatedly(url, kills, parts=SOUND):
    """One worker at a time on three threads, killed at any point from its first claim on."""
    report = Report()
    while (left := kills - report.counts["kills"]) and not report.findings:
        with _open_round(report, url, 0.1, 3, parts) as round:
            for _ in range(min(left, KILLS_PER_ROUND)):
                worker = round.start(_serve, 3)
                round.let_work(random.randint(1, 150))
                round.kill(worker)
                report.counts["kills"] += 1
        _show_progress(report.counts["kills"], kills)
    return report


def disrupt_fleet(url, *, workers, threads, disruptions, lease, longest_pause, parts=SOUND):
    """Workers that share threads, each in turn killed, paused past its lease, or drained."""
    report = Report()
    with _open_round(report, url, lease, threads, parts) as round:
        start_worker = partial(round.start, _serve, max(1, threads * 3 // 4 // workers))
        for _ in range(workers):
            start_worker()
        for number in range(disruptions):
            round.let_work(threads * random.randint(5, 15))
            victim = _a_busy_worker(round)
            kind = ("pauses", "kills", "drains")[number % 3]
            if kind == "pauses":
                _pause(round, victim, random.uniform(lease, longest_pause))
            else:
                if kind == "drains":
                    victim.signal(signal.SIGTERM)
                    victim.result()
                round.children.remove(victim)
                victim.kill()
                start_worker()
            report.counts[kind] += 1
            _show_progress(number + 1, disruptions)
        round.let_work(threads * 5)
    return report


def _show_progress(done, total):
    """A full campaign takes minutes, and would look hung."""
    if sys.stderr.isatty():
        print(f"{done} of {total}", end="\r", file=sys.stderr, flush=True)


def _owner(round, thread_id):
    notes = round.site.ledger.read(thread_id).of("claimed", "released")
    return notes[-1].worker if notes and notes[-1].kind == "claimed" else None


def _a_busy_worker(round):
    busy = []

    def find_one():
        owner = _owner(round, random.choice(round.site.thread_ids))
        busy.extend(child for child in round.children if child.pid == owner)
        return busy

    round.wait_for("a worker with a thread", find_one)
    return busy[0]


def _pause(round, worker, seconds):
    """For `seconds`, and then until another worker has one of its threads."""
    worker.signal(signal.SIGSTOP)
    held = [id for id in round.site.thread_ids if _owner(round, id) == worker.pid]
    time.sleep(seconds)
    round.wait_for(
        "a paused worker to lose a thread",
        lambda: not held or any(_owner(round, id) != worker.pid for id in held),
        every=0.05,
    )
    worker.signal(signal.SIGCONT)

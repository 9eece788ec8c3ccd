"""Real traces, and ways to tamper with them."""

import functools

import attrs

from codex_trio.protocol import trace
from codex_trio.spec import Verifier
from codex_trio.spec.litmus import parse

from .racing import race


@functools.cache
def _recorded(steps, script):
    source = f"version = 1\nscript = {list(script)}\n[clients]\nonly = {list(steps)}"
    return race(parse(source.encode(), "test"), seed=0)


def recorded(*steps, script=()):
    """What the engine does for one client's litmus steps."""
    return Trace(_recorded(steps, tuple(script)))


def name(entry):
    """The most telling word for an entry: its hook, item, event, Op or kind."""
    match entry:
        case trace.HookCalled():
            return entry.hook
        case trace.Dispatched():
            return entry.submission.op.tag
        case trace.Emitted(event=event) if event.msg.tag == "item_completed":
            return event.msg.item.tag
        case trace.Emitted(event=event):
            return event.msg.tag
    return entry.tag


class Trace(list):
    """An entry is named by a word, or by a word and which of its occurrences is meant."""

    def at(self, which):
        word, nth = which if isinstance(which, tuple) else (which, 0)
        return [index for index, entry in enumerate(self) if name(entry) == word][nth]

    def without(self, *whiches):
        gone = {self.at(which) for which in whiches}
        return Trace(entry for index, entry in enumerate(self) if index not in gone)

    def until(self, which):
        return Trace(self[: self.at(which) + 1])

    def plus(self, entry, *, after):
        index = self.at(after) + 1
        return Trace([*self[:index], entry, *self[index:]])

    def copying(self, which, *, after):
        return self.plus(self[self.at(which)], after=after)

    def moving(self, which, *, after):
        index, entry = self.at(which), self[self.at(which)]
        gap = Trace([*self[:index], trace.FlushBegan("gap"), *self[index + 1 :]])
        target = self.at(after) + 1
        return Trace(e for e in [*gap[:target], entry, *gap[target:]] if e.thread_id != "gap")

    def changing(self, which, **changes):
        index = self.at(which)
        entry = self[index]
        if isinstance(entry, trace.Emitted):
            changes = {
                "event": attrs.evolve(entry.event, msg=attrs.evolve(entry.event.msg, **changes))
            }
        return Trace([*self[:index], attrs.evolve(entry, **changes), *self[index + 1 :]])


def fed(entries, *rules, **options):
    verifier = Verifier(*rules, **options)
    for entry in entries:
        verifier.feed(entry)
    return verifier

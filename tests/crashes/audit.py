"""Comparing a thread's ledger with what the store holds, once every worker has gone."""

import json
from collections import Counter, defaultdict
from itertools import permutations

from codex_trio import open_engine
from codex_trio.protocol import records
from codex_trio.protocol.turns import ToolCallItem, UserMessageItem

from .agent import flaws_of
from .witness import digest

COUNTED_NOTES = {
    "acknowledged": "inputs acknowledged",
    "resent": "inputs sent again",
    "no": "denials",
    "suspended": "turns suspended",
    "adopted": "turns adopted",
    "drained": "threads drained",
    "not drained": "threads that a drain reported an error for",
    "unavailable": "openings retried after a store error",
    "fenced": "writes refused after a lost lease",
    "announced": "terminal events",
    "unsaved": "terminal events marked as not saved",
}
COUNTED_RECORDS = {
    records.TurnEnded: "turns ended",
    records.TurnRecovered: "recoveries",
    records.Compacted: "compactions",
    records.RolledBack: "rollbacks",
}


async def audit(site):
    """Returns the findings as `(check, detail)`, and counts of what was exercised."""
    findings, counts, store = [], Counter(), site.make_store()
    async with open_engine(store=store) as engine:
        for id in site.thread_ids:
            case = Case(site.ledger.read(id), await engine.read_thread(id), await store.read(id))
            findings += [(check, f"{id}: {detail}") for check, detail in case.findings()]
            counts += case.counts()
    return findings, counts


class Case:
    def __init__(self, notes, thread, stored):
        self.notes, self.thread, self.stored = notes, thread, stored
        kept = {turn.id for turn in thread.turns}
        self.rolled_back = {note.turn for note in notes.of("rolling back")} - kept
        self.calls = {
            json.loads(item.arguments)["token"]: item
            for turn in thread.turns
            for item in turn.items
            if isinstance(item, ToolCallItem)
        }
        self.effects = defaultdict(list)
        for note in notes.of("effect"):
            self.effects[note.token].append(note)

    def findings(self):
        yield from self._inputs()
        yield from self._effects()
        yield from self._history()
        yield from self._endings()
        yield from self._writers()

    def counts(self):
        counts = Counter(COUNTED_NOTES.get(note.kind) for note in self.notes)
        counts.update(COUNTED_RECORDS.get(type(record)) for record in self.stored)
        del counts[None]
        counts["tool effects"] = len(self.notes.of("effect"))
        counts["idempotent calls run again"] = sum(len(runs) > 1 for runs in self.effects.values())
        counts["calls with outcome unknown"] = sum(
            str(call.output).startswith("Outcome unknown") for call in self.calls.values()
        )
        return counts

    def _inputs(self):
        delivered, handed_back = defaultdict(list), defaultdict(list)
        for turn in self.thread.turns:
            for item in turn.items:
                if isinstance(item, UserMessageItem):
                    delivered[item.text].append(turn.id)
            for given in turn.undelivered:
                handed_back[given.text].append(turn.id)
        for note in self.notes.of("acknowledged"):
            if note.turn not in {*delivered[note.text], *handed_back[note.text], *self.rolled_back}:
                yield "lost input", f"{note.text} is not in turn {note.turn}"
        for text, turns in delivered.items():
            if len(turns) > 1 or {*turns} & {*handed_back[text]}:
                yield "doubled input", f"{text} is in turns {turns + handed_back[text]}"

    def _effects(self):
        for token, (first, *again) in self.effects.items():
            if again and first.tool != "idempotent":
                yield "repeated effect", token
            elif any(note.key != first.key for note in again):
                yield "repeated effect", f"{token} has more than one idempotency key"
            if token not in self.calls and token.split()[0] not in self.rolled_back:
                yield "unrecorded effect", token
            if first.tool == "gated" and not any(
                note.token == token and note.at <= first.at for note in self.notes.of("yes")
            ):
                yield "effect without a yes", token
        for token, call in self.calls.items():
            if call.status == "completed" and token not in self.effects:
                yield "result without an effect", token

    def _history(self):
        seen_by_model = [note.flaw for note in self.notes.of("flaw")]
        for flaw in {*seen_by_model, *flaws_of(self.thread.history)}:
            yield "malformed history", flaw

    def _endings(self):
        ends, openings = {}, []
        for position, record in enumerate(self.stored):
            if isinstance(record, records.TurnOpened):
                openings.append(position)
                turn_id, kind = record.turn_id, record.kind
                ends.setdefault(turn_id, [])
            elif isinstance(record, records.TurnEnded):
                ends[turn_id].append(position)
                if (kind, record.aborted) == ("regular", "interrupted"):  # No client interrupts.
                    yield "abandoned turn", turn_id
        announced = Counter(note.turn for note in self.notes.of("announced"))
        warned = {note.turn: note.cause for note in self.notes.of("unsaved")}
        for turn_id in ends.keys() | announced.keys():
            warning = warned.get(turn_id, "")
            if len(positions := ends.get(turn_id, [])) != 1:
                yield "not one stored ending", f"turn {turn_id} has {len(positions)}. {warning}"
            elif (count := announced[turn_id]) > 1 or (
                not count and self._writer_lived_on(positions[0], openings)
            ):
                yield "not one terminal event", f"turn {turn_id} has {count}. {warning}"

    def _writer_lived_on(self, position, openings):
        """A worker that is killed between saving an ending and announcing it announces nothing."""
        writes = self.notes.of("wrote")
        claims = {note.claim for note in writes if note.start <= position < note.end}
        return any(note.claim in claims for note in self.notes.of("released")) or any(
            note.claim in claims and position < note.start <= opening < note.end
            for note in writes
            for opening in openings
        )

    def _writers(self):
        reach = {}
        for note in self.notes.of("wrote"):
            reach[note.claim] = note.end
            if digest(self.stored[note.start : note.end]) != note.digest:
                yield "lost write", f"records {note.start} to {note.end} are not as written"
        for old, new in permutations(self.notes.of("claimed"), 2):
            # Loading more proves nothing alone: a worker can stall between claiming and loading.
            is_later = new.asked_at > old.at or (new.length > old.length and new.claim in reach)
            if is_later and reach.get(old.claim, 0) > new.length:
                yield "fenced write", f"worker {old.worker} wrote after {new.worker} took over"

"""A store's wrapper that notes each claim, and each write that the store accepted under it."""

import hashlib
import secrets
import time

from codex_trio import ThreadLocked, to_json


def digest(records):
    return hashlib.sha256(b"\n".join(map(to_json, records))).hexdigest()[:16]


class WitnessedStore:
    def __init__(self, store, ledger, make_rollout):
        self._store = store
        self._ledger = ledger
        self._make_rollout = make_rollout

    def __getattr__(self, name):
        return getattr(self._store, name)

    async def create(self, thread_id):
        asked_at = time.monotonic()
        return self._witness(thread_id, await self._store.create(thread_id), 0, asked_at)

    async def claim(self, thread_id):
        asked_at = time.monotonic()
        rollout, records = await self._store.claim(thread_id)
        return self._witness(thread_id, rollout, len(records), asked_at), records

    def _witness(self, thread_id, rollout, length, asked_at):
        claim = secrets.token_hex(6)

        def note(kind, **details):
            self._ledger.note(thread_id, kind, claim=claim, **details)

        note("claimed", length=length, asked_at=asked_at)
        return self._make_rollout(rollout, length, note)


class WitnessedRollout:
    def __init__(self, rollout, length, note):
        self.rollout = rollout
        self._length = length
        self._note = note

    async def append(self, records):
        try:
            await self.write(records)
        except ThreadLocked:
            self._note("fenced")
            raise
        start, self._length = self._length, self._length + len(records)
        self._note("wrote", start=start, end=self._length, digest=digest(records))

    async def write(self, records):
        await self.rollout.append(records)

    async def release(self, *, adoptable=False):
        self._note("released")
        await self.rollout.release(adoptable=adoptable)

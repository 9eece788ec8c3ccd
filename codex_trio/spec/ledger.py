"""An immutable mapping that is cheap to extend, so that a long trace takes linear time."""

from collections.abc import Hashable
from typing import Any, NamedTuple


class Ledger(NamedTuple):
    """A binary tree, whose branches are chosen by the bits of a key's hash."""

    key: Hashable = None
    value: Any = None
    branches: "tuple[Ledger | None, Ledger | None]" = (None, None)

    def get(self, key: Hashable) -> Any:
        node: Ledger | None = self
        path = hash(key)
        while node and node.key != key:
            node, path = node.branches[path & 1], path >> 1
        return node.value if node else None

    def put(self, key: Hashable, value: object, depth: int = 0) -> "Ledger":
        if key == self.key:
            return Ledger(key, value, self.branches)
        side = hash(key) >> depth & 1
        old = self.branches[side]
        new = old.put(key, value, depth + 1) if old else Ledger(key, value)
        branches = (self.branches[0], new) if side else (new, self.branches[1])
        return Ledger(self.key, self.value, branches)

    def __hash__(self) -> int:
        return 0  # States differ in cheaper ways.

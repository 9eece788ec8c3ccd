"""Delta debugging: make a failing list as short as it can be while it fails in the same way."""

import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import combinations
from typing import Generic, TypeVar

import attrs

from .errors import leaves
from .locations import innermost

T = TypeVar("T")

_SHORT = 30
"""The longest list on which it is worth trying each window and each pair."""


def failure_kind(error: BaseException) -> Hashable:
    """What makes two failures the same: the types raised, and the lines that raised them."""
    kinds = set()
    for leaf in leaves(error):
        frames = list(traceback.walk_tb(leaf.__traceback__))
        frame, line = innermost(frames) if frames else (None, 0)
        kinds.add((type(leaf), frame.f_code.co_filename if frame else "", line))
    return frozenset(kinds)


def minimise(
    items: Sequence[T],
    failure_of: Callable[[list[T]], Hashable | None],
    *,
    simpler: Callable[[T], Iterable[T]] = lambda item: (),
    merge: Callable[[T, T], T | None] = lambda first, second: None,
    attempts: int = 5000,
) -> list[T]:
    """Delete and simplify items for as long as `failure_of` gives what it gave for all of them.

    `failure_of` returns the kind of failure that a list causes, or None. `simpler` gives
    replacements for an item, simplest first, and `merge` may give one for two neighbours. After
    `attempts` tries, the best list so far is returned.
    """
    kind = failure_of(list(items))
    if kind is None:
        raise ValueError("the list to minimise does not fail")
    shrinker = _Shrinker(list(items), simpler, merge)
    for _, candidate in zip(range(attempts), shrinker.candidates(), strict=False):
        if failure_of(candidate) == kind:
            shrinker.best = candidate
    return shrinker.best


@attrs.define
class _Shrinker(Generic[T]):
    """Proposes lists that are smaller than `best`, which its user updates as it goes."""

    best: list[T]
    _simpler: Callable[[T], Iterable[T]]
    _merge: Callable[[T, T], T | None]

    def candidates(self) -> Iterator[list[T]]:
        before = None
        while self.best is not before:
            before = self.best
            yield from self._without_chunks()
            yield from self._with_neighbours_merged()
            yield from self._with_simpler_items()
            if self.best is before and len(before) <= _SHORT:
                yield from self._without_pairs()

    def _without_chunks(self) -> Iterator[list[T]]:
        size = len(self.best)
        while size:
            # From the end, where a deletion disturbs least.
            end = len(self.best)
            while end >= size:
                before = self.best
                yield before[: end - size] + before[end:]
                end -= 1 if self.best is before and len(before) <= _SHORT else size
            size //= 2

    def _with_neighbours_merged(self) -> Iterator[list[T]]:
        for index in reversed(range(1, len(self.best))):
            merged = self._merge(self.best[index - 1], self.best[index])
            if merged is not None:
                yield [*self.best[: index - 1], merged, *self.best[index + 1 :]]

    def _with_simpler_items(self) -> Iterator[list[T]]:
        for index in range(len(self.best)):
            before = self.best
            for item in self._simpler(before[index]):
                yield [*before[:index], item, *before[index + 1 :]]
                if self.best is not before:
                    break

    def _without_pairs(self) -> Iterator[list[T]]:
        """Some items go only together: a switch to a task and the switch back, say."""
        before = self.best
        for pair in combinations(range(len(before)), 2):
            yield [item for index, item in enumerate(before) if index not in pair]
            if self.best is not before:
                return

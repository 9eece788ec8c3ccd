"""What a thread's commands and patches can reach."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import PurePath
from typing import Literal, TypeAlias

from attrs import evolve, frozen

Level: TypeAlias = Literal["none", "read", "write"]
_Levels: TypeAlias = dict[tuple[str, ...], Level]

#: What is in these folders can run code, or steer the agent, outside the sandbox.
PROTECTED_NAMES = (".git", ".codex", ".agents")


@frozen
class Access:
    """The deepest of `places` that holds a path decides. Paths must have no symbolic links.

    The default is the whole disk, read-only, and no network.
    """

    places: tuple[tuple[PurePath, Level], ...] = ((PurePath("/"), "read"),)
    network: bool = False
    #: False if nothing is out of reach, so that there is no need for a sandbox.
    confined: bool = True
    #: True if not even an approved command may leave the sandbox.
    sealed: bool = False
    #: Places that must not be created while they are missing.
    reserved: tuple[PurePath, ...] = ()
    #: Symbolic links to guarded places. A sandbox cannot stop a command from replacing them.
    loose_links: tuple[PurePath, ...] = ()

    def level(self, path: PurePath) -> Level:
        """What the sandbox allows at `path`."""
        return next((level for _, level in _holding(path.parts, self._levels)), "none")

    @cached_property
    def _levels(self) -> _Levels:
        return {place.parts: level for place, level in self.places}

    @cached_property
    def _hidden(self) -> _Levels:
        """A disk may ignore case, so a restriction holds for every spelling."""
        return {_folded(place): level for place, level in self.places if level == "none"}

    def can_read(self, path: PurePath) -> bool:
        return not self.confined or self._decide(path)[0] != "none"

    def can_write(self, path: PurePath) -> bool:
        """Stricter than the sandbox, since it protects `PROTECTED_NAMES` at any depth."""
        if not self.confined:
            return True
        level, names_below = self._decide(path)
        return level == "write" and set(names_below).isdisjoint(PROTECTED_NAMES)

    def _decide(self, path: PurePath) -> tuple[Level, tuple[str, ...]]:
        folded = _folded(path)
        holding = (*_holding(path.parts, self._levels), *_holding(folded, self._hidden))
        depth, _, level = max(
            ((depth, -_RANKS[level], level) for depth, level in holding), default=(0, 0, "none")
        )
        return level, folded[depth:]

    def with_level(self, level: Level, paths: Iterable[PurePath]) -> "Access":
        places = dict(self.places) | dict.fromkeys(paths, level)
        return evolve(self, places=tuple(sorted(places.items(), key=lambda item: item[0].parts)))

    def covers(self, other: "Access") -> bool:
        """Whether all that `other` allows is allowed here."""
        if not (self.confined and other.confined):
            return not self.confined
        return self.network >= other.network and all(
            _RANKS[self.level(place)] >= _RANKS[other.level(place)]
            for place, _ in self.places + other.places
        )


_RANKS: dict[Level, int] = {"none": 0, "read": 1, "write": 2}

FULL_ACCESS = Access(((PurePath("/"), "write"),), network=True, confined=False)


def _holding(parts: tuple[str, ...], levels: _Levels) -> Iterator[tuple[int, Level]]:
    """The depth and level of each place that holds a path, deepest first."""
    for depth in range(len(parts), 0, -1):
        if level := levels.get(parts[:depth]):
            yield depth, level


def _folded(path: PurePath) -> tuple[str, ...]:
    return tuple(part.casefold() for part in path.parts)

"""A thread's tools by name: those that it was given, and those that its services add."""

from collections.abc import Sequence

from ..ports import Tool, ToolSpec
from ..protocol.errors import InvalidRequest


class Toolset:
    def __init__(self, given: Sequence[Tool], *, only_confined: bool = False) -> None:
        self.specs: tuple[ToolSpec, ...] = ()
        self._only_confined = only_confined
        self._groups: dict[str | None, Sequence[Tool]] = {}
        self._by_name: dict[str, Tool] = {}
        self.put(None, given)

    def get(self, name: str) -> Tool | None:
        return self._by_name.get(name)

    def put(self, key: str | None, tools: Sequence[Tool]) -> None:
        """Replace one group, or raise and change nothing."""
        groups = self._groups | {key: tuple(tools)}
        by_name: dict[str, Tool] = {}
        for tool in (tool for group in groups.values() for tool in group):
            if self._only_confined and not tool.spec.confined:
                continue
            if by_name.setdefault(tool.spec.name, tool) is not tool:
                raise InvalidRequest(f"two tools are named {tool.spec.name!r}")
        self._groups, self._by_name = groups, by_name
        self.specs = tuple(tool.spec for tool in by_name.values())

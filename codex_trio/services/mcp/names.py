"""Function names that any provider accepts.

A name never depends on which other servers are up, so it cannot come to mean another's tool.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Collection

MAX_NAME = 64
_MAX_SERVER_NAME = 32


def prefixes_of(servers: Collection[str]) -> dict[str, str]:
    """`mcp__server__` for each. None of them begins with another."""
    plain = {name: "_".join(re.findall(r"[A-Za-z0-9]+", name)) for name in servers}
    return {name: f"mcp__{own}__" for name, own in _distinct(plain, _MAX_SERVER_NAME).items()}


def function_names(prefix: str, tools: Collection[str]) -> dict[str, str]:
    plain = {name: re.sub(r"[^A-Za-z0-9_]", "_", name) for name in tools}
    return {name: prefix + own for name, own in _distinct(plain, MAX_NAME - len(prefix)).items()}


def _distinct(plain: dict[str, str], room: int) -> dict[str, str]:
    uses = Counter(plain.values())
    return {
        name: own if uses[own] == 1 and 0 < len(own) <= room else _hashed(name, own, room)
        for name, own in plain.items()
    }


def _hashed(name: str, plain: str, room: int) -> str:
    digest = hashlib.sha1(name.encode(), usedforsecurity=False).hexdigest()[:12]
    return f"{plain[: room - len(digest) - 1].rstrip('_')}_{digest}".lstrip("_")

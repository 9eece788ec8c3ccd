"""The names of past calls, as the services accept them."""

import re

_MAX_NAME = 64


def call_name(name: str) -> str:
    """A model can make up a name, such as `tools.run`, that would get its history refused."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name[:_MAX_NAME])

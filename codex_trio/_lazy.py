"""Re-exports that load on first use, so that the pure packages and `--help` need no Trio."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any


def lazy_exports(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, which serve its `_exports` module."""

    def get(name: str) -> Any:
        # `from . import submodule` asks here first, perhaps while `_exports` is still loading.
        if not name.startswith("__") and importlib.util.find_spec(f"{package}.{name}"):
            return importlib.import_module(f"{package}.{name}")
        return getattr(importlib.import_module(f"{package}._exports"), name)

    return get, lambda: list(get("__all__"))

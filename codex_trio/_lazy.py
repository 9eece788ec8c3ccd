"""Re-exports that load on first use, so that the pure packages and `--help` need no Trio."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

_Hooks: TypeAlias = tuple[Callable[[str], Any], Callable[[], list[str]]]


def lazy_exports(package: str) -> _Hooks:
    """A package's `__getattr__` and `__dir__`, which serve its `_exports` module."""

    def get(name: str) -> Any:
        # `from . import submodule` asks here first, perhaps while `_exports` is still loading.
        if not name.startswith("__") and importlib.util.find_spec(f"{package}.{name}"):
            return importlib.import_module(f"{package}.{name}")
        return getattr(importlib.import_module(f"{package}._exports"), name)

    return get, lambda: list(get("__all__"))


def lazy_names(package: str, homes: Mapping[str, str]) -> _Hooks:
    """The same, to import only the module that `homes` gives for a name."""

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(homes[name], package), name)

    return get, lambda: [*vars(sys.modules[package]), *homes]

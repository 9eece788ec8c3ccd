"""An agent session runtime on Trio. Start with `open_thread`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._exports import *  # noqa: F403
else:
    # Lazy, so that the pure packages load without Trio, and `--help` without either.
    def __getattr__(name):
        import importlib

        return getattr(importlib.import_module("._exports", __name__), name)

    def __dir__():
        return __getattr__("__all__")

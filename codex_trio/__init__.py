"""An agent session runtime on Trio. Start with `open_thread`."""

from typing import TYPE_CHECKING

from ._lazy import lazy_exports

if TYPE_CHECKING:
    from ._exports import *  # noqa: F403
else:
    __getattr__, __dir__ = lazy_exports(__name__)

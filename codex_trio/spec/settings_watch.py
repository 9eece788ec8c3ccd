"""The rules about the values of settings. The model only knows when they change."""

from ..protocol import events, ops
from ..protocol.errors import InvalidRequest
from ..protocol.settings import NO_OVERRIDES, Settings
from .model.state import Forbidden


class SettingsWatch:
    def __init__(self, *, hooks_logged: bool) -> None:
        self._hooks_logged = hooks_logged
        self.reopened()

    def reopened(self) -> None:
        self._settings: Settings | None = None  # Unknown until the first snapshot.
        self._patch = NO_OVERRIDES
        self._changed: bool | None = False
        self._hook_called = False

    def dispatched(self, op: ops.Op) -> None:
        if self._changed and self._hooks_logged and not self._hook_called:
            raise Forbidden("HOOK-7", "on_config_changed for the last change of settings")
        holder = op.request if isinstance(op, ops.TurnInput) else op
        self._patch = getattr(holder, "thread_settings", NO_OVERRIDES)
        self._changed = self._hook_called = False

    def applied(self, msg: events.EventMsg) -> tuple[str, ...]:
        assert isinstance(msg, events.ThreadSettingsApplied)
        before, after = self._settings, msg.thread_settings
        try:
            expected = (before or after).patched(self._patch)
        except InvalidRequest:
            raise Forbidden("SETTINGS-11", "an invalid update to change nothing") from None
        if after != expected:
            raise Forbidden("SETTINGS-7", "the earlier settings with just this patch applied")
        self._settings, self._changed = after, None if before is None else before != after
        return ("SETTINGS-7", "SETTINGS-11")

    def hook_called(self) -> tuple[str, ...]:
        if self._changed is False or self._hook_called:
            raise Forbidden("HOOK-7", "on_config_changed only once, after settings have changed")
        self._hook_called = True
        return ("HOOK-7",)

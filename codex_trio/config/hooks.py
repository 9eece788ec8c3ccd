"""The hooks that the layers declare, and which of them may run.

An administrator's hooks always run. Any other runs only while the user's own configuration holds
its hash, under the key and by the recipe that Codex uses, so a review made in either holds in both.
"""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
from attrs import frozen
from msgspec import Meta, Struct

from ..protocol.errors import InvalidRequest
from ..services.hooks import Hook, HookEvent
from ..services.hooks.hook import (
    CONTEXT_TOKENS,
    EVENTS,
    GUARDING_EVENTS,
    INFORMING_EVENTS,
    UNMATCHED_EVENTS,
    label_of,
)
from ..tools.files import resolved
from .layers import Sources, Stack
from .table import OVERRIDE, Layer, Table, dotted

#: What Codex has in place of a file's path, for hooks that an override declares.
_FLAGS_PATH = "/<session-flags>/config.toml"
_NOT_EVENTS = ("state", "managed_dir", "windows_managed_dir")
_NO_CONTEXT_LIMIT = 2**20

_Number = Annotated[int, Meta(ge=0, le=2**53)]


class _Handler(Struct, rename="camel"):
    type: str
    command: str = ""
    timeout: _Number | None = None
    background: bool = msgspec.field(default=False, name="async")
    status_message: str | None = None
    additional_context_limit: _Number | None = None


class _Group(Struct):
    hooks: list[_Handler]
    matcher: str | None = None


@frozen
class _Declared:
    table: Table
    event: HookEvent
    matcher: str | None
    handler: _Handler
    place: str

    def keys(self) -> list[str]:
        """Its names in `[hooks.state]`. Codex resolves the links in a path."""
        source = self.table.origin(self.event).source
        paths = [_FLAGS_PATH] if source == OVERRIDE else [source, str(resolved(Path(source)))]
        return [f"{path}:{label_of(self.event)}:{self.place}" for path in paths]

    def hook(self) -> Hook:
        handler, limit = self.handler, self.handler.additional_context_limit
        try:
            return Hook(
                self.event,
                handler.command,
                matcher=None if self.event in UNMATCHED_EVENTS else self.matcher,
                timeout=None if handler.timeout is None else max(handler.timeout, 1),
                background=handler.background,
                status_message=handler.status_message,
                context_tokens=CONTEXT_TOKENS if limit is None else limit or _NO_CONTEXT_LIMIT,
                source=self.table.origin(self.event).source,
            )
        except InvalidRequest as error:
            raise self.table.error(self.event, str(error)) from None

    def hash(self) -> str:
        hook, limit = self.hook(), self.handler.additional_context_limit
        is_limited = self.event in INFORMING_EVENTS and limit != CONTEXT_TOKENS
        handler = {
            "type": "command",
            "command": hook.command,
            "timeout": hook.seconds,
            "async": hook.background,
            "statusMessage": hook.status_message,
            "additionalContextLimit": limit if is_limited else None,
        }
        identity = {"event_name": label_of(self.event), "matcher": hook.matcher}
        identity = _given(identity | {"hooks": [_given(handler)]})
        return "sha256:" + hashlib.sha256(msgspec.json.encode(identity, order="sorted")).hexdigest()


def hooks_of(keys: Table, stack: Stack, sources: Sources) -> list[Hook]:
    """The hooks of all layers add up. One that guards, and would not run, stops the load."""
    # A project cannot vouch for its own hooks, nor turn the user's off.
    users = Table.of(*(layer for layer in keys.layers if not layer.project))
    if not (_are_on(keys) or _are_on(users)):
        return []
    keys.accept("hooks")
    files = [own for at in stack.folders for own in stack.read(at / "hooks.json", _read_json)]
    only_managed = Table.of(*stack.required).get("allow_managed_hooks_only", bool, False)
    for file in files:
        for event in sorted(file.data.keys() & EVENTS):
            raise Table.of(file).error(event, 'has no effect there; move it inside "hooks"')
    states = users.table("hooks").table("state")
    hooks = []
    for layer in (*stack.required, *stack.layers, *files):
        is_managed = layer.source != OVERRIDE and layer.folder == sources.system
        if only_managed and not is_managed:
            continue
        for declared in _declared_in(layer, stack.warnings):
            if _may_run(declared, None if is_managed else states, stack, sources):
                hooks.append(declared.hook())
    return hooks


def _read_json(text: str) -> object:
    data = json.loads(text)  # Its errors name the line, but it lets half a character through.
    try:
        msgspec.json.encode(data)
    except UnicodeEncodeError:
        raise ValueError("has an escape for half of a surrogate pair") from None
    return data


def _are_on(keys: Table) -> bool:
    features = keys.table("features")
    return bool(features.get("hooks", bool, features.get("codex_hooks", bool, True)))


def _declared_in(layer: Layer, warnings: list[str]) -> Iterator[_Declared]:
    table = Table.of(layer).table("hooks")
    for name in sorted(table.data.keys() - {*EVENTS, *_NOT_EVENTS}):
        warnings.append(str(table.error(name, "is not an event here, so its hooks never run.")))
    for event in EVENTS:
        for first, group in enumerate(table.get(event, list[_Group], [])):
            for second, handler in enumerate(group.hooks):
                yield _Declared(table, event, group.matcher, handler, f"{first}:{second}")


def _may_run(declared: _Declared, states: Table | None, stack: Stack, sources: Sources) -> bool:
    """A managed hook has no `states`."""
    handler, keys = declared.handler, declared.keys()
    key = next((key for key in keys if states and key in states.data), keys[-1])
    state = states and states.table(key)
    if state and not state.get("enabled", bool, True):
        return False
    header = f"under [{dotted(('hooks', 'state', key))}] in {sources.home / 'config.toml'}"
    if handler.type != "command":
        fix = f"put enabled = false {header}" if state else "ask your administrator"
        problem = f"codex-trio cannot run a hook of type {handler.type!r}. To go on, {fix}."
    elif not state or state.get("trusted_hash", str) == declared.hash():
        return True
    else:
        problem = (
            f"the hook {handler.command!r} is new or has changed, and has not been reviewed. "
            f'To run it, put trusted_hash = "{declared.hash()}" {header}. '
            "To do without it, put enabled = false there."
        )
    error = declared.table.error(declared.event, problem)
    if declared.event in GUARDING_EVENTS and not handler.background:
        raise error
    stack.warnings.append(str(error))
    return False


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}

"""From the params that open a thread, to its options."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, cast
from weakref import WeakValueDictionary

import msgspec
from attrs import frozen

from .. import Config, InvalidRequest, StoredThread, ThreadOptions, load_config
from ..config import STORED_OPTIONS
from ..ports import Model, Service, Tool
from ..services.hooks import CommandHooks
from ..services.mcp import Mcp
from ..tools import dynamic_tool
from . import params
from .settings import chosen, without_none
from .wire import Json

#: The key of a thread's metadata that holds its `Kept`.
_KEPT = "app_server"


class Kept(params.Params, omit_defaults=True):
    """What a client gave that is no setting, and that it need not repeat when it resumes."""

    model_provider: str | None = None
    developer_instructions: str | None = None
    dynamic_tools: list[params.DynamicTool] | None = None
    history_mode: params.HistoryMode | None = None


def kept_with(metadata: Any) -> Kept:
    return msgspec.convert(metadata.get(_KEPT, {}), Kept)


@frozen
class Setup:
    config: Config
    options: ThreadOptions
    metadata: Json


def set_up(given: params.Opening, stored: StoredThread | None, flags: Sequence[str]) -> Setup:
    """Params beat what a thread has stored, which beats flags and files. This reads the disk."""
    before = kept_with(stored.metadata) if stored else Kept()
    own = without_none(**{name: getattr(given, name, None) for name in Kept.__struct_fields__})
    kept = msgspec.structs.replace(before, **own)
    keys = (given.config or {}) | without_none(
        model=given.model,
        sandbox_mode=given.sandbox,
        instructions=given.base_instructions,
    )
    asked = {key.partition(".")[0] for key in keys}
    mode = stored and stored.settings.sandbox_policy.mode
    remembered = without_none(
        model=stored and stored.settings.model,
        sandbox_mode=mode if "sandbox_workspace_write" in asked else None,
        model_provider=kept.model_provider,
        developer_instructions=kept.developer_instructions,
    )
    overrides = [f"{k}={_toml(v)}" for k, v in (remembered | keys).items() if v is not None]
    settings = chosen(given)
    cwd = settings.get("cwd") or (stored.settings.cwd if stored else None)
    config = load_config(cwd=cwd, overrides=[*flags, *overrides])

    options: dict[str, Any] = dict(config.options)
    if stored is not None:
        for name, sources in STORED_OPTIONS.items():
            if name != "model" and not sources & asked:
                options.pop(name, None)
    if given.base_instructions is not None:  # It also beats `model_instructions_file`.
        settings["instructions"] = given.base_instructions
    options["tools"] = [*options["tools"], *map(_tool, kept.dynamic_tools or ())]
    options["services"] = list(filter(_has_work, options["services"]))
    metadata = dict(stored.metadata) if stored else {}
    if kept != Kept():
        metadata[_KEPT] = msgspec.to_builtins(kept)
    return Setup(config, cast(ThreadOptions, options | settings), metadata)


class Models:
    """Threads whose models are alike share one, and so what it has encoded."""

    def __init__(self) -> None:
        self._in_use: WeakValueDictionary[str, Model] = WeakValueDictionary()

    def shared(self, model: Any) -> Model:
        arguments = [getattr(model, f.name) for f in dataclasses.fields(model) if f.init]
        return self._in_use.setdefault(repr((type(model), arguments)), model)


def _has_work(service: Service) -> bool:
    """An empty one would hold a task in each thread, for a reload that no method here asks for."""
    match service:
        case Mcp(servers=()) | CommandHooks(hooks=()):
            return False
    return True


def _tool(given: params.DynamicTool) -> Tool:
    try:
        return dynamic_tool(given.name, given.description, given.input_schema)
    except ValueError as error:
        raise InvalidRequest(str(error)) from None


def _toml(value: object) -> str:
    match value:
        case dict():
            pairs = (f"{_toml(k)} = {_toml(v)}" for k, v in value.items() if v is not None)
            return "{" + ", ".join(pairs) + "}"
        case list():
            return "[" + ", ".join(map(_toml, value)) + "]"
        case None:
            raise InvalidRequest("a list in `config` cannot hold null")
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")

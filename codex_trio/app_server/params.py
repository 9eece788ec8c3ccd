"""What a client sends with each method. Members that are not named here are ignored."""

from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import UNSET, Meta, UnsetType

from .. import CollaborationMode, Granular, PolicyName, ReasoningSummary, inputs
from ..protocol.nesting import check_depth
from .wire import INVALID_PARAMS, Json, RpcError

T = TypeVar("T")

#: To ignore one of these would grant more, or keep other history, than the client asked for.
_UNSUPPORTED = frozenset(
    {
        "ancestorThreadId",
        "beforeTurnId",
        "environments",
        "history",
        "lastTurnId",
        "parentThreadId",
        "path",
        "permissions",
        "projectId",
        "runtimeWorkspaceRoots",
        "sectionId",
        "toolOutput",
    }
)


def read_params(given: object, cls: type[T]) -> T:
    if isinstance(given, dict):
        for name in sorted(given.keys() & _UNSUPPORTED):
            if given[name] is not None:
                raise RpcError(INVALID_PARAMS, f"codex-trio does not support `{name}`")
    try:
        check_depth(given)
        return msgspec.convert({} if given is None else given, cls)
    except ValueError as error:
        raise RpcError(INVALID_PARAMS, f"invalid params: {error}") from None


class Params(msgspec.Struct, rename="camel", kw_only=True):
    pass


# Parts


class Text(Params, tag="text"):
    text: str


class Link(Params):
    url: str


class Image(Link, tag="image"):
    pass


class Audio(Link, tag="audio"):
    pass


class File(Params):
    path: str


class LocalImage(File, tag="localImage"):
    pass


class LocalAudio(File, tag="localAudio"):
    pass


class Skill(File, tag="skill"):
    name: str


class Mention(File, tag="mention"):
    name: str


Content: TypeAlias = Text | Image | Audio | LocalImage | LocalAudio | Skill | Mention
HistoryMode: TypeAlias = Literal["legacy", "paginated"]


class GranularPolicy(Params):
    granular: Granular


class Sandbox(Params):
    type: Literal["readOnly", "workspaceWrite", "dangerFullAccess", "externalSandbox"]
    writable_roots: tuple[str, ...] = ()
    network_access: bool | Literal["restricted", "enabled"] = False
    exclude_slash_tmp: bool = False
    exclude_tmpdir_env_var: bool = False


class DynamicTool(Params):
    type: Literal["function"] = "function"
    name: str = ""
    description: str = ""
    input_schema: Any = None


class Uncommitted(Params, tag="uncommittedChanges"):
    pass


class BaseBranch(Params, tag="baseBranch"):
    branch: str


class Commit(Params, tag="commit"):
    sha: str
    title: str | None = None


class Custom(Params, tag="custom"):
    instructions: str


class Capabilities(Params):
    opt_out_notification_methods: frozenset[str] | None = None


class ClientInfo(Params):
    name: str
    version: str


# Settings


class SomeSettings(Params, kw_only=True):
    """Those that can be given both when a thread is opened, and later."""

    cwd: str | None = None
    model: str | None = None
    approval_policy: PolicyName | GranularPolicy | None = None
    approvals_reviewer: Literal["user", "auto_review", "guardian_subagent"] | None = None
    service_tier: str | UnsetType | None = UNSET
    personality: str | None = None


class Opening(SomeSettings, kw_only=True):
    sandbox: Literal["read-only", "workspace-write", "danger-full-access"] | None = None
    model_provider: str | None = None
    base_instructions: str | None = None
    developer_instructions: str | None = None
    config: Json | None = None
    ephemeral: bool | None = None


# Methods


class Initialize(Params):
    client_info: ClientInfo
    capabilities: Capabilities | None = None


class ThreadStart(Opening, kw_only=True):
    dynamic_tools: list[DynamicTool] | None = None
    history_mode: HistoryMode | None = None


class ThreadReopen(Opening, kw_only=True):
    thread_id: str
    exclude_turns: bool = False


class ThreadList(Params):
    cursor: str | None = None
    limit: Annotated[int, Meta(ge=0)] | None = None
    cwd: str | list[str] | None = None
    search_term: str | None = None
    model_providers: list[str] | None = None
    archived: bool | None = None
    sort_direction: Literal["desc"] | None = None


class OfThread(Params):
    thread_id: str


class ThreadRead(OfThread):
    include_turns: bool = False


class Rollback(OfThread):
    num_turns: int


class ShellCommand(OfThread):
    command: str


class SettingsUpdate(SomeSettings, kw_only=True):
    thread_id: str
    sandbox_policy: Sandbox | None = None
    effort: str | None = None
    summary: ReasoningSummary | None = None
    collaboration_mode: CollaborationMode | None = None


class TurnStart(SettingsUpdate, kw_only=True):
    input: list[Content]
    client_user_message_id: str | None = None
    additional_context: dict[str, inputs.ContextEntry] | None = None
    responsesapi_client_metadata: dict[str, str] | None = None
    output_schema: Json | None = None


class TurnSteer(OfThread):
    expected_turn_id: str
    input: list[Content]
    client_user_message_id: str | None = None
    additional_context: dict[str, inputs.ContextEntry] | None = None
    responsesapi_client_metadata: dict[str, str] | None = None


class TurnInterrupt(OfThread):
    turn_id: str


class TurnRecover(OfThread):
    turn_id: str | None = None


class ReviewStart(OfThread):
    target: Uncommitted | BaseBranch | Commit | Custom
    delivery: Literal["inline"] | None = None

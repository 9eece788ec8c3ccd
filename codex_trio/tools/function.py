"""`@tool`: a Python function as a tool."""

import functools
import inspect
import re
import sys
from collections.abc import Awaitable, Callable, Sequence
from types import SimpleNamespace
from typing import (
    Annotated,
    Any,
    Generic,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

import docstring_parser
import msgspec

from ..ports.tools import PreparedCall, ToolContext, ToolSpec
from ..protocol.arguments import parse_arguments
from ..protocol.events import ToolApprovalRequest
from ..protocol.items import InputText, Part, ToolOutput
from ..protocol.shapes import Shape, dump
from ..protocol.tagged import Json

P = ParamSpec("P")
R = TypeVar("R")

Approval: TypeAlias = bool | Callable[[ToolContext[Any], dict[str, Any]], bool | Awaitable[bool]]


class FunctionTool(Generic[P, R]):
    """What `tool` returns: a `Tool` that can still be called like its function."""

    def __init__(
        self, function: Callable[P, R], signature: "_Signature", spec: ToolSpec, approval: Approval
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.spec = spec
        self._function = function
        self._signature = signature
        self._approval = approval

    def __repr__(self) -> str:
        return f"<tool {self.spec.name}>"

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function itself: nothing is validated, and nobody is asked."""
        return self._function(*args, **kwargs)

    async def prepare(self, arguments: str, context: ToolContext[Any]) -> PreparedCall:
        parsed = parse_arguments(self.spec.name, self._signature.shape, arguments)
        values = msgspec.structs.asdict(parsed)
        run = functools.partial(self._run, values, context)
        if await self._needs_approval(context, values):
            return PreparedCall(run, ToolApprovalRequest(self.spec.name, _as_data(values)))
        return PreparedCall(run)

    async def _needs_approval(self, context: ToolContext[Any], values: dict[str, Any]) -> bool:
        if isinstance(self._approval, bool):
            return self._approval
        verdict = await _awaited(self._approval(context, dict(values)))
        if not isinstance(verdict, bool):  # A forgotten `return` must not open the gate.
            raise TypeError(f"approval of {self.spec.name} returned {verdict!r}, not a bool")
        return verdict

    async def _run(self, values: dict[str, Any], context: ToolContext[Any]) -> ToolOutput:
        bound = self._signature.bind(values, context)
        call = functools.partial(self._function, *bound.args, **bound.kwargs)
        if inspect.iscoroutinefunction(self._function):
            result = call()
        else:  # Boxed: a plain wrapper may return a coroutine, which Trio's threads refuse.
            [result] = await context.run_blocking(lambda: [call()])
        return _as_output(await _awaited(result))


class _Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> FunctionTool[P, R]: ...


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    approval: Approval = False,
    parallel: bool = False,
    idempotent: bool = False,
    timeout: float | None = None,
    read_only: bool = False,
) -> FunctionTool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    approval: Approval = False,
    parallel: bool = False,
    idempotent: bool = False,
    timeout: float | None = None,
    read_only: bool = False,
) -> _Decorator: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    approval: Approval = False,
    parallel: bool = False,
    idempotent: bool = False,
    timeout: float | None = None,
    read_only: bool = False,
) -> FunctionTool[..., Any] | _Decorator:
    """Make a tool of a function. Its signature and docstring tell the model how to call it.

    A plain function runs in a worker thread. A `ToolContext` parameter gets the call's context.

    Args:
        name: Instead of the function's name.
        description: Instead of the docstring's text.
        approval: Whether a call needs a yes first; or a function, plain or async, that decides
            from the context and the validated arguments.
        parallel: Calls may overlap those of other parallel tools.
        idempotent: A call that a crash cut short may be run again.
        timeout: Seconds that a call may run for.
        read_only: It changes nothing, so a reviewer may use it too.
    """
    if not (isinstance(approval, bool) or callable(approval)):
        raise TypeError(f"approval must be a bool or a function, not {approval!r}")
    if timeout is not None and not timeout > 0:
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")

    def decorate(function: Callable[P, R], /) -> FunctionTool[P, R]:
        if not callable(function):
            raise TypeError(f"tool takes a function, not {function!r}; options go by keyword")
        inner, fixed = _unwrap(function)
        tool_name = getattr(inner, "__name__", repr(inner)) if name is None else name
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool_name):
            raise ValueError(
                f"{tool_name!r} is not a tool name: give name= up to 64 letters, digits, _ and -"
            )
        doc = docstring_parser.parse(inspect.getdoc(inner) or "")
        try:
            signature = _Signature(function, inner, fixed, doc)
        except (TypeError, NameError) as error:
            raise TypeError(f"{tool_name} cannot be a tool: {error}") from None
        text = (doc.description or "").strip() if description is None else description
        spec = ToolSpec(
            tool_name, text, signature.schema, parallel, idempotent, timeout, confined=read_only
        )
        return FunctionTool(function, signature, spec, approval)

    return decorate if function is None else decorate(function)


class _Signature:
    """A function's parameters, split into those that the model fills and those for the context."""

    def __init__(
        self,
        function: Callable[..., object],
        inner: Any,
        fixed: set[str],
        doc: docstring_parser.Docstring,
    ) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("it is a generator; return one result, and use ToolContext.progress")
        if isinstance(function, functools.partial):  # Its `__wrapped__` would hide what it fixes.
            function = functools.partial(function.func, *function.args, **function.keywords)
        self._signature = inspect.signature(function)
        self._context_names = []
        namespace = getattr(inner, "__globals__", None) or vars(sys.modules[inner.__module__])
        descriptions = {entry.arg_name: entry.description for entry in doc.params}
        fields = []
        for name, parameter in self._signature.parameters.items():
            if name in fixed:
                continue
            hint = _hint(parameter, namespace)
            if (get_origin(hint) or hint) is ToolContext:
                self._context_names.append(name)
            else:
                fields.append(_field(parameter, hint, descriptions.get(name)))
        struct = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
        self.shape = Shape(struct)
        self.schema = {key: value for key, value in self.shape.schema.items() if key != "title"}

    def bind(self, values: dict[str, Any], context: ToolContext[Any]) -> inspect.BoundArguments:
        bound = self._signature.bind_partial()
        bound.arguments.update(values | dict.fromkeys(self._context_names, context))
        return bound


def _unwrap(function: Any) -> tuple[Any, set[str]]:
    """The function inside any partials, and the keywords they fix: the model must not set those."""
    function = inspect.unwrap(function, stop=lambda layer: isinstance(layer, functools.partial))
    if not isinstance(function, functools.partial):
        return function, set()
    inner, fixed = _unwrap(function.func)
    return inner, fixed | set(function.keywords)


def _hint(parameter: inspect.Parameter, namespace: dict[str, Any]) -> Any:
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise TypeError(f"{parameter} has no schema; name each parameter")
    if parameter.annotation is parameter.empty:
        if parameter.name == "self":
            raise TypeError("it needs an instance; use tool(instance.method)")
        return Any
    # One at a time: an annotation that the model never sees may exist only for type checkers.
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    return get_type_hints(holder, namespace, include_extras=True)["hint"]


def _field(
    parameter: inspect.Parameter, hint: Any, description: str | None
) -> tuple[str, Any, Any]:
    _refuse_unchecked_constraints(hint)
    notes = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
    description = next((note for note in notes if isinstance(note, str)), description)
    extra = {"description": description} if description else {}
    field = msgspec.field()
    if parameter.default is not parameter.empty:
        extra["default"] = _as_data(parameter.default)
        field = msgspec.field(default_factory=lambda: parameter.default)
    return parameter.name, Annotated[hint, msgspec.Meta(extra_json_schema=extra)], field


def _refuse_unchecked_constraints(hint: Any) -> None:
    for argument in get_args(hint):
        package = type(argument).__module__.partition(".")[0]
        if package in ("pydantic", "annotated_types") and not isinstance(argument, type):
            raise TypeError(f"{argument!r} would not be checked; use msgspec.Meta, or a BaseModel")
        _refuse_unchecked_constraints(argument)


async def _awaited(result: object) -> object:
    return await result if inspect.isawaitable(result) else result


def _as_data(value: object) -> Json:
    return msgspec.json.decode(dump(value))


def _as_output(result: object) -> ToolOutput:
    items = result if isinstance(result, Sequence) and not isinstance(result, str) else [result]
    if any(isinstance(item, Part) for item in items):
        return tuple(i if isinstance(i, Part) else InputText(_as_text(i)) for i in items)
    return "Done." if result is None else _as_text(result)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else dump(value)

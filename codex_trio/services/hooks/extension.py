"""Where each of Codex's hook events falls in a thread's life, and what its verdicts do."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import trio
from attrs import Factory, define

from ...ports import Extension, Stage, ThreadContext, ToolContext
from ...protocol import events
from ...protocol.answers import Approve, Decision, Deny
from ...protocol.errors import CodexError, InvalidRequest, ToolError
from ...protocol.inputs import UserInput
from ...protocol.items import Call, Message, ToolOutput, text_of
from .hook import SESSION_END_SECONDS, Hook, HookEvent
from .runner import Runner, agent_type
from .subjects import Subject, subject_of_call, subject_of_request
from .verdict import Verdict

#: How often hooks can send one turn back to work.
MAX_CONTINUATIONS = 10


@define
class _State:
    """What is kept for one thread. `turn_id` is the last turn that took a step."""

    runner: Runner
    has_started: trio.Event = Factory(trio.Event)
    start_verdicts: Sequence[Verdict] = ()
    turn_id: str = ""
    continuations: int = 0
    #: The calls of the current step, by id.
    calls: dict[str, Subject] = Factory(dict)


class CommandHooks(Extension):
    """Runs `hooks`, unsandboxed and with the host's environment. Pass it in `services=`.

    A prompt that its hooks have not passed within `prompt_deadline` seconds is refused. That must
    be less than `Limits.hook_deadline`, after which the thread would give up on them.
    """

    ops = ()
    tools = ()
    stage = Stage.SESSION_END
    is_eager = True

    def __init__(self, hooks: Iterable[Hook], *, prompt_deadline: float = 9) -> None:
        self.hooks = tuple(hooks)
        self._prompt_deadline = prompt_deadline
        self._resumed: set[str] = set()

    def _matching(self, event: HookEvent, *names: str) -> list[Hook]:
        return [hook for hook in self.hooks if hook.event == event and hook.matches(names)]

    async def _run(
        self, thread: ThreadContext, event: HookEvent, names: Sequence[str], **fields: Any
    ) -> list[Verdict]:
        if not (hooks := self._matching(event, *names)):
            return []
        state: _State = await thread.service(self)
        return await state.runner.run(hooks, fields)

    # The session

    async def on_thread_resume(self, thread: ThreadContext) -> None:
        self._resumed.add(thread.id)

    async def serve(self, thread: ThreadContext, *, task_status: trio.TaskStatus[Any]) -> None:
        """The start hooks run here, so that they hold up the first step and not the thread."""
        source = "resume" if thread.id in self._resumed else "startup"
        self._resumed.discard(thread.id)
        try:
            async with trio.open_nursery() as background:
                task_status.started(state := _State(Runner(thread, background)))
                state.start_verdicts = await self._start(thread, state.runner, source)
                state.has_started.set()
                await trio.sleep_forever()
        finally:
            if thread.role == "root":  # CLOSE-13
                with trio.move_on_after(SESSION_END_SECONDS, shield=True):
                    hooks = self._matching("SessionEnd", "other")
                    await state.runner.run(hooks, {"reason": "other"})

    async def _start(self, thread: ThreadContext, runner: Runner, source: str) -> list[Verdict]:
        if thread.role == "root":
            hooks = self._matching("SessionStart", source)
        elif thread.role == "agent" and source != "compact":
            hooks = self._matching("SubagentStart", agent_type(thread))
        else:
            return []
        verdicts = await runner.run(hooks, {"source": source})
        for hook, verdict in zip(hooks, verdicts, strict=True):
            if verdict.context:
                thread.set_preamble(f"hook {hook.command}", _context(verdict.context))
        return verdicts

    async def before_step(self, thread: ThreadContext, turn_id: str) -> None:
        if not self.hooks:
            return
        state: _State = await thread.service(self)
        await state.has_started.wait()
        state.calls.clear()
        if state.turn_id != turn_id:
            state.turn_id, state.continuations = turn_id, 0
        verdicts, state.start_verdicts = state.start_verdicts, ()
        _obey_stops(verdicts)

    # Input

    async def before_input(self, thread: ThreadContext, input: UserInput) -> None:
        if not self.hooks:
            return
        deadline = trio.current_time() + self._prompt_deadline
        state: _State = await thread.service(self)
        verdicts: list[Verdict] = []
        if hooks := self._matching("UserPromptSubmit"):
            with trio.move_on_at(deadline):
                await state.has_started.wait()
            fields = {"turn_id": None, "prompt": input.text}
            verdicts = await state.runner.run(hooks, fields, deadline=deadline)
        if reasons := _vetoes(verdicts):
            raise InvalidRequest(f"A hook refused the message. {reasons}")
        await self._inform(thread, verdicts)

    async def _inform(self, thread: ThreadContext, verdicts: Sequence[Verdict]) -> None:
        """Call this only when a step is coming anyway: what is injected would cause one."""
        if not self.hooks:
            return
        state: _State = await thread.service(self)
        texts = [*state.runner.unread, *(verdict.context for verdict in verdicts)]
        state.runner.unread.clear()
        try:
            for text in filter(None, texts):
                thread.inject(_context(text))
        except CodexError as error:  # The call or the prompt itself must not fail for this.
            thread.emit(events.Warning(f"A hook's context was left out: {error}"))

    # Calls

    async def _run_for_call(
        self, event: HookEvent, call: Call, context: ToolContext[Any], **fields: Any
    ) -> str:
        """Returns the reasons for any vetoes."""
        if not self.hooks:
            return ""
        state: _State = await context.service(self)
        subject = state.calls[call.call_id] = subject_of_call(call)
        fields |= {"turn_id": context.turn_id, "tool_use_id": call.call_id, **subject.fields}
        verdicts = await self._run(context.thread, event, subject.names, **fields)
        await self._inform(context.thread, verdicts)
        return _vetoes(verdicts)

    async def before_call(self, call: Call, context: ToolContext[Any]) -> None:
        if reasons := await self._run_for_call("PreToolUse", call, context):
            raise ToolError(f"Not run: a hook blocked the call. {reasons}")

    async def decide(
        self, request: events.ApprovalRequest, context: ToolContext[Any]
    ) -> Decision | None:
        if not self.hooks:
            return None
        state: _State = await context.service(self)
        if (call := state.calls.get(context.call_id)) is None:  # The hooks were only just loaded.
            return None
        subject = subject_of_request(request, call)
        fields = {"turn_id": context.turn_id, **subject.fields}
        verdicts = await self._run(context.thread, "PermissionRequest", subject.names, **fields)
        if reasons := _vetoes(verdicts):
            return Deny(reasons)
        return Approve() if any(verdict.allows for verdict in verdicts) else None

    async def after_call(
        self, call: Call, output: ToolOutput, context: ToolContext[Any]
    ) -> ToolOutput:
        response = text_of(output)
        if reasons := await self._run_for_call(
            "PostToolUse", call, context, tool_response=response
        ):
            return f"The call ran, but a hook withheld its output. {reasons}"
        return output

    # The turn

    async def before_compaction(self, thread: ThreadContext, turn_id: str) -> None:
        await self._compaction(thread, "PreCompact", turn_id)

    async def after_compaction(self, thread: ThreadContext, turn_id: str) -> None:
        state = await self._compaction(thread, "PostCompact", turn_id)
        _obey_stops(await self._start(thread, state.runner, "compact"))

    async def _compaction(self, thread: ThreadContext, event: HookEvent, turn_id: str) -> _State:
        state: _State = await thread.service(self)
        trigger = "auto" if state.turn_id == turn_id else "manual"
        _obey_stops(await self._run(thread, event, [trigger], turn_id=turn_id, trigger=trigger))
        return state

    async def before_finish(self, thread: ThreadContext, turn_id: str) -> None:
        event: HookEvent = "Stop" if thread.role == "root" else "SubagentStop"
        if thread.role == "review" or not (hooks := self._matching(event, agent_type(thread))):
            return
        state: _State = await thread.service(self)
        last = next(reversed(thread.history), None)
        answer = last.text if isinstance(last, Message) and last.role == "assistant" else None
        fields = {
            "turn_id": turn_id,
            "stop_hook_active": state.continuations > 0,
            "last_assistant_message": answer,
        }
        verdicts = await state.runner.run(hooks, fields)
        if not (reasons := _vetoes(verdicts)) or any(verdict.stop for verdict in verdicts):
            return
        if state.continuations >= MAX_CONTINUATIONS:
            warning = f"Hooks have continued this turn {MAX_CONTINUATIONS} times, so it ends."
            thread.emit(events.Warning(f"{warning} {reasons}"), turn_id)
            return
        state.continuations += 1
        prompt = f"<hook_prompt>\n{escape(reasons, quote=False)}\n</hook_prompt>"
        thread.inject(Message.of("user", prompt))


def _context(text: str) -> Message:
    return Message.of("developer", text)


def _vetoes(verdicts: Sequence[Verdict]) -> str:
    return "\n".join(verdict.block for verdict in verdicts if verdict.block)


def _obey_stops(verdicts: Sequence[Verdict]) -> None:
    if reasons := [verdict.stop for verdict in verdicts if verdict.stop]:
        raise CodexError(" ".join(["A hook stopped the turn.", *reasons]))

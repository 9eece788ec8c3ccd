"""Codex's spellings on the wire, as literal JSON."""

import json

import pytest

from codex_trio import InvalidRequest, answers, events, from_json, inputs, ops, to_json
from codex_trio.protocol.errors import ErrorInfo

OPS = {
    ops.Interrupt: '{"type": "interrupt"}',
    ops.CleanBackgroundTerminals: '{"type": "clean_background_terminals"}',
    ops.RealtimeConversationStart: """
        {"type": "realtime_conversation_start", "output_modality": "audio"}""",
    ops.RealtimeConversationAudio: """
        {"type": "realtime_conversation_audio",
         "frame": {"data": "AAA=", "sample_rate": 24000, "num_channels": 1}}""",
    ops.RealtimeConversationText: """
        {"type": "realtime_conversation_text", "text": "Hi", "role": "developer"}""",
    ops.RealtimeConversationSpeech: '{"type": "realtime_conversation_speech", "text": "Hi"}',
    ops.RealtimeConversationClose: '{"type": "realtime_conversation_close"}',
    ops.RealtimeConversationListVoices: '{"type": "realtime_conversation_list_voices"}',
    ops.TurnInput: """
        {"type": "turn_input", "mode": {"steer": {"expected_turn_id": "t"}},
         "request": {"input": {"type": "user_input", "client_id": "c",
                               "content": [{"type": "text", "text": "Hi"}]}}}""",
    ops.RecoverTurn: '{"type": "recover_turn", "thread_settings": {"model": "m"}}',
    ops.SuspendTurnAndShutdown: '{"type": "suspend_turn_and_shutdown"}',
    ops.ThreadSettings: """
        {"type": "thread_settings",
         "thread_settings": {"approval_policy": "on-request", "effort": null,
                             "sandbox_policy": {"type": "workspace-write"}}}""",
    ops.InterAgentCommunication: """
        {"type": "inter_agent_communication",
         "communication": {"type": "inter_agent_communication", "author": "/root/a",
                           "recipient": "/root", "content": "Hi", "trigger_turn": true}}""",
    ops.ExecApproval: """
        {"type": "exec_approval", "id": "a", "turn_id": "t", "decision": "approved"}""",
    ops.PatchApproval: '{"type": "patch_approval", "id": "a", "decision": "abort"}',
    ops.ResolveElicitation: """
        {"type": "resolve_elicitation", "server_name": "s", "request_id": 1,
         "decision": "accept", "content": {"name": "Ann"}, "meta": {"k": 1}}""",
    ops.UserInputAnswer: """
        {"type": "user_input_answer", "id": "t",
         "response": {"answers": {"q": {"answers": ["yes"]}}}}""",
    ops.RequestPermissionsResponse: """
        {"type": "request_permissions_response", "id": "c",
         "response": {"permissions": {"network": {"enabled": true}}, "scope": "session",
                      "strict_auto_review": true}}""",
    ops.DynamicToolResponse: """
        {"type": "dynamic_tool_response", "id": "c",
         "response": {"contentItems": [{"type": "inputText", "text": "Hi"}], "success": true}}""",
    ops.RefreshMcpServers: '{"type": "refresh_mcp_servers"}',
    ops.ReloadUserConfig: '{"type": "reload_user_config"}',
    ops.Compact: '{"type": "compact"}',
    ops.SetThreadMemoryMode: '{"type": "set_thread_memory_mode", "mode": "disabled"}',
    ops.ThreadRollback: '{"type": "thread_rollback", "num_turns": 2}',
    ops.Review: """
        {"type": "review", "review_request": {"target": {"type": "baseBranch", "branch": "b"}}}""",
    ops.ApproveGuardianDeniedAction: """
        {"type": "approve_guardian_denied_action",
         "event": {"id": "g", "turn_id": "t", "action": {}, "status": "denied"}}""",
    ops.Shutdown: '{"type": "shutdown"}',
    ops.RunUserShellCommand: '{"type": "run_user_shell_command", "command": "ls"}',
}

EVENT_TAGS = {
    events.SessionConfigured: "session_configured",
    events.TurnStarted: "task_started",
    events.TurnComplete: "task_complete",
    events.TurnAborted: "turn_aborted",
    events.ThreadSettingsApplied: "thread_settings_applied",
    events.ThreadRolledBack: "thread_rolled_back",
    events.TokenCount: "token_count",
    events.Error: "error",
    events.StreamError: "stream_error",
    events.Warning: "warning",
    events.GuardianWarning: "guardian_warning",
    events.HookStarted: "hook_started",
    events.HookCompleted: "hook_completed",
    events.ItemStarted: "item_started",
    events.ItemCompleted: "item_completed",
    events.UserMessage: "user_message",
    events.AgentMessage: "agent_message",
    events.ContextCompacted: "context_compacted",
    events.AgentMessageContentDelta: "agent_message_content_delta",
    events.RawResponseItem: "raw_response_item",
    events.EnteredReviewMode: "entered_review_mode",
    events.ExitedReviewMode: "exited_review_mode",
    events.ExecCommandBegin: "exec_command_begin",
    events.ExecCommandEnd: "exec_command_end",
    events.ExecCommandOutputDelta: "exec_command_output_delta",
    events.ExecApprovalRequest: "exec_approval_request",
    events.ApplyPatchApprovalRequest: "apply_patch_approval_request",
    events.RequestUserInput: "request_user_input",
    events.RequestPermissions: "request_permissions",
    events.DynamicToolCallRequest: "dynamic_tool_call_request",
    events.DynamicToolCallResponse: "dynamic_tool_call_response",
    events.ElicitationRequest: "elicitation_request",
    events.GuardianAssessment: "guardian_assessment",
    events.RealtimeConversationStarted: "realtime_conversation_started",
    events.RealtimeConversationRealtime: "realtime_conversation_realtime",
    events.RealtimeConversationClosed: "realtime_conversation_closed",
    events.RealtimeConversationListVoicesResponse: "realtime_conversation_list_voices_response",
    events.ShutdownComplete: "shutdown_complete",
}


def assert_spelled(value, text, family):
    assert json.loads(to_json(value)) == json.loads(text)
    assert from_json(text, family) == value


def test_there_are_exactly_28_kinds_of_op():
    kinds = {cls for cls in ops.Op.variants.values() if cls.__name__ in ops.__all__}
    assert kinds == set(OPS)
    assert len(kinds) == 28


@pytest.mark.parametrize("kind", OPS)
def test_ops(kind):
    op = from_json(OPS[kind], ops.Op)
    assert type(op) is kind
    assert_spelled(op, OPS[kind], ops.Op)


def test_an_unknown_op_keeps_its_fields():
    text = '{"type": "teleport", "to": ["Mars", 4]}'
    assert_spelled(ops.UnknownOp("teleport", {"to": ["Mars", 4]}), text, ops.Op)


def test_a_submission_has_no_reply_slot_on_the_wire():
    submission = ops.Submission("s", ops.Shutdown(), inputs.TraceCarrier("00-a-b-01"), reply=print)
    text = '{"id": "s", "op": {"type": "shutdown"}, "trace": {"traceparent": "00-a-b-01"}}'
    assert_spelled(submission, text, ops.Submission)


def test_event_tags():
    assert {kind: kind.tag for kind in EVENT_TAGS} == EVENT_TAGS


@pytest.mark.parametrize(
    ("msg", "text"),
    [
        (events.ShutdownComplete(), '{"type": "shutdown_complete"}'),
        (events.TurnStarted("t"), '{"type": "task_started", "turn_id": "t"}'),
        (
            events.TurnComplete(turn_id="t", last_agent_message="Hi"),
            '{"type": "task_complete", "turn_id": "t", "last_agent_message": "Hi"}',
        ),
        (
            events.TurnAborted(turn_id="t", reason="replaced"),
            '{"type": "turn_aborted", "turn_id": "t", "reason": "replaced"}',
        ),
        (
            events.ExecCommandOutputDelta("c", "stdout", b"\xffhi"),
            """{"type": "exec_command_output_delta", "call_id": "c", "stream": "stdout",
                "chunk": "/2hp"}""",
        ),
        (
            events.ExecApprovalRequest(("ls",), "/", id="a", call_id="c", turn_id="t"),
            """{"type": "exec_approval_request", "approval_id": "a", "call_id": "c",
                "turn_id": "t", "command": ["ls"], "cwd": "/"}""",
        ),
        (
            events.DynamicToolCallRequest("find", {}, call_id="c", turn_id="t"),
            """{"type": "dynamic_tool_call_request", "callId": "c", "turnId": "t",
                "tool": "find", "arguments": {}}""",
        ),
        (
            events.ElicitationRequest("s", 1, {}),
            '{"type": "elicitation_request", "server_name": "s", "id": 1, "request": {}}',
        ),
    ],
)
def test_events(msg, text):
    assert_spelled(events.Event("e", msg), f'{{"id": "e", "msg": {text}}}', events.Event)


@pytest.mark.parametrize(
    ("alias", "tag"), [("turn_started", "task_started"), ("turn_complete", "task_complete")]
)
def test_aliases_are_read_but_never_written(alias, tag):
    msg = from_json(f'{{"type": "{alias}", "turn_id": "t"}}', events.EventMsg)
    assert json.loads(to_json(msg)) == {"type": tag, "turn_id": "t"}


@pytest.mark.parametrize(
    ("decision", "text"),
    [
        (answers.Approve(), '"approved"'),
        (answers.ApproveForSession(), '"approved_for_session"'),
        (answers.ApproveMcpTool(), '"approved_mcp_policy_amendment"'),
        (answers.TimedOut(), '"timed_out"'),
        (answers.Abort(), '"abort"'),
        (answers.Deny("No."), '{"denied": {"rejection": "No."}}'),
        (
            answers.ApproveWithRule(("git", "log")),
            '{"approved_execpolicy_amendment": {"proposed_execpolicy_amendment": ["git", "log"]}}',
        ),
        (
            answers.AmendNetworkPolicy(answers.NetworkRule("example.com", "allow")),
            """{"network_policy_amendment":
                {"network_policy_amendment": {"host": "example.com", "action": "allow"}}}""",
        ),
    ],
)
def test_decisions(decision, text):
    assert_spelled(decision, text, answers.Decision)


@pytest.mark.parametrize(
    "code",
    [
        "thread_rollback_failed",
        "context_window_exceeded",
        "session_budget_exceeded",
        "usage_limit_exceeded",
        "server_overloaded",
        "cyber_policy",
        "misalignment_policy_violation",
        "internal_server_error",
        "unauthorized",
        "bad_request",
        "sandbox_error",
        "other",
    ],
)
def test_a_plain_error_info_is_a_string(code):
    assert_spelled(ErrorInfo(code), f'"{code}"', ErrorInfo)


@pytest.mark.parametrize(
    "code",
    [
        "http_connection_failed",
        "response_stream_connection_failed",
        "response_stream_disconnected",
        "response_too_many_failed_attempts",
    ],
)
def test_an_http_error_info_is_an_object_even_with_no_status(code):
    assert_spelled(ErrorInfo(code, 502), f'{{"{code}": {{"http_status_code": 502}}}}', ErrorInfo)
    assert_spelled(ErrorInfo(code), f'{{"{code}": {{}}}}', ErrorInfo)


def test_an_unsteerable_turn_is_named_by_its_kind():
    info = ErrorInfo("active_turn_not_steerable", turn_kind="review")
    assert_spelled(info, '{"active_turn_not_steerable": {"turn_kind": "review"}}', ErrorInfo)


def test_an_unknown_error_info_is_read_as_other():
    assert from_json('"solar_flare"', ErrorInfo) == ErrorInfo("other")


@pytest.mark.parametrize(
    ("text", "family", "cause"),
    [
        ('{"type": "thread_rollback"}', ops.Op, "num_turns"),
        ('{"type": "thread_rollback", "num_turns": "2"}', ops.Op, "expected int"),
        ('{"type": "patch_approval", "id": "a", "decision": "maybe"}', ops.Op, "maybe"),
        ('{"type": "teleported"}', events.EventMsg, "teleported"),
        ('{"type": "shutdown"', ops.Op, "truncated"),
    ],
)
def test_bad_json_is_refused_with_its_cause(text, family, cause):
    with pytest.raises(InvalidRequest, match=cause):
        from_json(text, family)


def test_lone_surrogates_are_replaced_when_written():
    request = events.ToolApprovalRequest("a\ud800b", {"\udc00": ["\ud83d", "😀"]})
    assert json.loads(to_json(request).decode()) == {
        "type": "tool_approval_request",
        "tool": "a\ufffdb",
        "arguments": {"\ufffd": ["\ufffd", "😀"]},
    }


def test_lone_surrogates_are_refused_when_read():
    with pytest.raises(InvalidRequest):
        from_json(r'{"type": "run_user_shell_command", "command": "a\ud800b"}', ops.Op)

"""Which keys a resumed thread ignores, unless its host says otherwise."""

#: The options that a thread stores, with the configuration keys that set each.
STORED_OPTIONS = {
    "model": {"model"},
    "sandbox": {"sandbox_mode", "sandbox_workspace_write", "default_permissions"},
    "approval_policy": {"approval_policy"},
    "approvals_reviewer": {"approvals_reviewer"},
    "instructions": {"instructions", "model_instructions_file"},
    "effort": {"model_reasoning_effort"},
    "summary": {"model_reasoning_summary"},
    "service_tier": {"service_tier"},
    "context_window": {"model_context_window"},
    "auto_compact_tokens": {"model_auto_compact_token_limit"},
}

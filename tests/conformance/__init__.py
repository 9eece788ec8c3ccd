"""Black-box scenarios for any server of Codex's app-server protocol. See docs/codex.md."""

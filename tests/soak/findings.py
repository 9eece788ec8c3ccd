"""What a soak did, and what it found wrong."""

import errno
import logging
import os
from collections import Counter

from codex_trio import events

from .faults import ToolCrash
from .model import REFUSAL

#: How the model's faults may end a turn, once its retries are used up.
EXPECTED_ERRORS = {
    "internal_server_error",
    "response_stream_disconnected",
    "response_stream_connection_failed",
    "response_too_many_failed_attempts",
    "http_connection_failed",
}
PLANTED = (REFUSAL, os.strerror(errno.EIO))


class Report(logging.Handler):
    """As a log handler, it takes any exception that was not planted for a finding."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.counts, self.findings = Counter(), []

    def count(self, name, number=1):
        self.counts[name] += number

    def fail(self, check, detail):
        self.findings.append(check)
        print(f"FAILED {check}: {detail}", flush=True)

    def emit(self, record):
        if record.exc_info and record.exc_info[0] is not ToolCrash:
            self.fail("logged exception", self.format(record))

    def notice(self, msg):
        match msg:
            case events.TurnComplete(error=None):
                self.count("turns completed")
            case events.TurnComplete(error=error):
                self.count("turns failed")
                code = error.codex_error_info.code
                if code not in EXPECTED_ERRORS and not any(map(error.message.count, PLANTED)):
                    self.fail("failed turn", error)
            case events.TurnAborted():
                self.count("turns aborted")
                self.count("stragglers", len(msg.stragglers))
            case events.StreamError():
                self.count("model retries")
            case events.ExecCommandBegin():
                self.count("commands")
            case events.McpToolCallBegin():
                self.count("MCP calls")
            case events.GuardianAssessment(status="in_progress"):
                self.count("guardian assessments")
            case events.RequestAnswered():
                self.count("requests answered")

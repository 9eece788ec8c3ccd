"""Why an attempt failed, what would fix it, and whether another attempt could succeed."""

import math
import re
import ssl
from collections.abc import Mapping

import httpx2
import msgspec
from attrs import define

from ..protocol.errors import ErrorCode
from ..protocol.usage import Usage
from .retries import MAX_WAIT, backoff, wait_in_headers, wait_in_message

SET_KEY = "set OPENAI_API_KEY or pass api_key="
CHECK_URL = "check OPENAI_BASE_URL or base_url=, which usually ends in /v1"
_TRY_LATER = "try again later"

#: In one response.
MAX_ITEMS = 10_000
#: Of an error's text, this much is searched for its cause.
_MAX_MESSAGE = 2**16

_NO_SUCH_MODEL = re.compile(r"\bmodel\b.{0,200}(not found|not exist)|(unknown|invalid) model", re.I)
#: Few services give an overflow a code, and each has its own words for one.
_TOO_LONG = re.compile(
    "maximum (context|model|prompt) length|(prompt|input) is too long|input token count"
    "|reduce the length of the messages|(exceed|greater than).{0,40} context (length|size|window)",
    re.I,
)
_REQUEST_AT_FAULT = re.compile("invalid|image|policy|mismatch")
_OUT_OF_MONEY = re.compile(
    "insufficient_quota|usage_(limit|not_included)|spend_limit|billing_|credit_balance"
)


@define(auto_exc=True)
class Failure(Exception):
    """Reads as "<the endpoint> `problem` (`detail`); `fix`". Only `detail` holds foreign text."""

    problem: str
    code: ErrorCode = "other"
    fix: str = ""
    retries: float = 0
    detail: str = ""
    status: int | None = None
    wait: float | None = None
    usage: Usage | None = None

    def retry_in(self, attempt: int, max_retries: int) -> float | None:
        if attempt >= min(self.retries, max_retries):
            return None
        return backoff(attempt) if self.wait is None else self.wait


def cut_short(problem: str, detail: str = "", fix: str = _TRY_LATER) -> Failure:
    return Failure(problem, "response_stream_disconnected", fix, math.inf, detail)


def ended_early(detail: str = "") -> Failure:
    return cut_short("ended the stream before the response was complete", detail)


def unreadable(detail: str = "") -> Failure:
    return cut_short("sent an event that cannot be read", detail)


def incomplete(reason: str | None) -> Failure:
    """The same request would meet the same limit, so this is final."""
    fix = "raise max_output_tokens= or ask for less" if reason == "max_output_tokens" else ""
    return Failure("left the response incomplete", fix=fix, detail=reason or "")


def check_item_count(count: int) -> None:
    if count > MAX_ITEMS:
        raise Failure(f"sent more than {MAX_ITEMS:,} items in one response")


def transport_failure(error: httpx2.RequestError, *, answered: bool, attempt: int) -> Failure:
    """`answered` says whether the response's headers had arrived."""
    cause = _root_cause(error)
    detail = str(cause) or type(error).__name__
    if answered:
        return cut_short("cut the response short", detail)
    code: ErrorCode = "http_connection_failed"
    if isinstance(cause, ssl.SSLCertVerificationError):
        fix = "name its authority's certificate in SSL_CERT_FILE"
        return Failure("has a certificate that is not trusted", code, fix, detail=detail)
    # A mistyped address is likelier than an outage, so these give up soon.
    fix = f"start the server, or {CHECK_URL}"
    if isinstance(error, httpx2.ConnectTimeout):
        return Failure("cannot be reached", code, fix, 1, "the connection timed out")
    if isinstance(error, httpx2.ConnectError):
        return Failure("cannot be reached", code, fix, 3, detail)
    if isinstance(error, httpx2.ProxyError):
        return Failure("cannot be reached through the proxy", code, "check HTTPS_PROXY", 3, detail)
    # The first time, this is most likely a kept-alive connection that the server had dropped.
    wait = None if attempt else 0.0
    code = "response_stream_connection_failed"
    return Failure("gave no answer", code, CHECK_URL, math.inf, detail, wait=wait)


def _root_cause(error: BaseException) -> BaseException:
    """The operating system's own error, from under the layers that wrap it."""
    if isinstance(error, BaseExceptionGroup):
        return _root_cause(error.exceptions[0])
    if isinstance(error, OSError) and error.errno:
        return error
    cause = error.__cause__ or error.__context__
    return error if cause is None else _root_cause(cause)


class _Report(msgspec.Struct):
    """An error as a service writes it: bare, or inside `error`, and perhaps in a list."""

    error: "_Report | str | None" = None
    message: str | None = None
    code: str | int | None = None
    type: str | None = None


def _read_report(body: bytes) -> _Report:
    try:
        read = msgspec.json.decode(body, type=_Report | tuple[_Report])
    except (ValueError, RecursionError):
        return _Report(message=body.decode(errors="replace"))
    report: _Report = read if isinstance(read, _Report) else read[0]
    if isinstance(report.error, _Report):
        return report.error
    report.message = report.message or report.error or body.decode(errors="replace")
    return report


def service_failure(
    body: bytes, status: int | None = None, headers: Mapping[str, str] | None = None
) -> Failure:
    """An error that the service sent: as a response, or without a `status`, inside its stream."""
    report = _read_report(body)
    message = report.message = (report.message or "")[:_MAX_MESSAGE]
    failure = _by_name(report) or _by_status(status or _implied_status(report), message)
    failure.status = status
    failure.detail = f"HTTP {status}: {message}".removesuffix(": ") if status else message
    headers = headers or {}
    if (verdict := headers.get("x-should-retry")) in ("true", "false"):
        failure.retries = math.inf if verdict == "true" else 0
    wait = wait_in_headers(headers)
    failure.wait = wait_in_message(message) if wait is None else wait
    if failure.retries and (failure.wait or 0) > MAX_WAIT:
        failure.retries, failure.fix = 0, f"try again in {failure.wait:.0f} s"
    return failure


def _by_name(report: _Report) -> Failure | None:
    for name in (report.code, report.type):
        match name:
            case "context_length_exceeded" | "exceed_context_size_error":
                return _overflow()
            case str() if _OUT_OF_MONEY.search(name):
                return _by_status(402)
            case "cyber_policy":
                return Failure("refused the request", "cyber_policy")
            case "misalignment_policy_violation":
                return Failure("refused the request", "misalignment_policy_violation")
            case "model_not_found":
                return _unknown_model()
            case "rate_limit_exceeded":
                return _by_status(429)
            case "server_is_overloaded" | "server_overloaded" | "overloaded_error" | "slow_down":
                return _by_status(503)
    return None


def _implied_status(report: _Report) -> int:
    """The status that an error inside a stream would have had, had it come sooner."""
    if re.fullmatch("[45][0-9][0-9]", code := str(report.code)):
        return int(code)
    is_ours = _REQUEST_AT_FAULT.search(f"{code} {report.type}")
    return 400 if is_ours or _TOO_LONG.search(report.message or "") else 500


def _by_status(status: int, message: str = "") -> Failure:
    match status:
        case 401:
            return Failure("wants a valid API key", "unauthorized", SET_KEY)
        case 402:
            fix = "check the account's plan and billing"
            return Failure("says that the quota is used up", "usage_limit_exceeded", fix)
        case 403:
            return Failure("denied access", "unauthorized", "check what the API key may use")
        case 400 | 404 if _NO_SUCH_MODEL.search(message):
            return _unknown_model()
        case 400 | 413 | 422 if _TOO_LONG.search(message):
            return _overflow()
        case 404 | 405 | 501:
            return Failure("does not serve this API", "bad_request", CHECK_URL)
        case 429:
            code: ErrorCode = "response_too_many_failed_attempts"
            return Failure("is limiting the rate of requests", code, _TRY_LATER, math.inf)
        case 503 | 529:
            return Failure("is overloaded", "server_overloaded", _TRY_LATER, math.inf)
        case _ if status < 400:
            return Failure("did not answer with an event stream", "bad_request", CHECK_URL)
        case _ if status < 500 and status not in (408, 409):
            return Failure("rejected the request", "bad_request")
        case _:
            return Failure("failed", "internal_server_error", _TRY_LATER, math.inf)


def _overflow() -> Failure:
    fix = "compact the thread or send less"
    return Failure("cannot fit the thread in its context", "context_window_exceeded", fix)


def _unknown_model() -> Failure:
    return Failure("does not have this model", "bad_request", "check the model's name")

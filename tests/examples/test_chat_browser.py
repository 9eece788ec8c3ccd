"""The chat example in Chromium. A `Loopback` model holds a stream where a test needs it held."""

import os
import shutil
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.loopback import CUT, Gate, Loopback, Status, calls, error, message, says

from .chat_server import ChatServer

MARKUP = '<img src=x onerror="alert(1)"><script>alert(2)</script>\n\ndata: &amp; <b>tea</b>'


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        give_up = pytest.fail if "CI" in os.environ else pytest.skip
        give_up("no chromium is on PATH: apt-get install chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        options = ["--disable-gpu", "--disable-quic"]
        with playwright.chromium.launch(executable_path=chromium, args=options) as browser:
            yield browser


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context() as context:
        context.on("weberror", lambda raised: errors.append(raised.error))
        yield context.new_page()
    assert errors == []


@pytest.fixture
def server(tmp_path):
    with ChatServer(tmp_path) as server:
        yield server


def send(page, text):
    expect(page.get_by_role("status")).to_have_text("Connected")
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Message")).to_have_value("")


def click(page, name):
    page.get_by_role("button", name=name).click()


def shows(page, *rows):
    expect(page.locator("#log > *")).to_have_text(list(rows))


def shows_before_and_after_a_reload(page, *rows):
    shows(page, *rows)
    drawn = page.locator("#log").inner_html()
    page.reload()
    shows(page, *rows)
    assert page.locator("#log").inner_html() == drawn


def test_streaming_steering_and_stopping(page, server):
    middle, stalled = Gate(), Gate()
    replies = says("Green ", middle, "tea."), message("Lost", CUT), says("Oolong ", stalled)
    with Loopback(*replies) as model:
        server.start(model)
        page.goto(server.url)
        send(page, "Which tea?")
        shows(page, "Which tea?", "Green")
        send(page, "Darker.")
        shows(page, "Which tea?", "Green", "Darker.")
        page.reload()
        shows(page, "Which tea?", "Green", "Darker.")
        expect(page.locator(".pending")).to_have_text("Darker.")

        middle.open()
        so_far = "Which tea?", "Green tea.", "Darker.", "Oolong"
        shows(page, *so_far)
        assert model.requests[1].json["input"][-1]["content"][0]["text"] == "Darker."

        send(page, "Too late.")
        click(page, "Stop")
        model.hung_up.wait_blocking()
        shows_before_and_after_a_reload(page, *so_far, "Too late.", "Stopped")
        expect(page.locator(".undelivered")).to_have_text("Too late.")
        expect(page.get_by_role("button", name="Stop")).to_be_disabled()


def test_text_stays_text_and_a_denied_call_does_not_run(page, server):
    replies = calls("refund", order_id=MARKUP, cents=1), says(*MARKUP), Status(400, error("<i>no"))
    with Loopback(*replies) as model:
        server.start(model)
        page.goto(server.url)
        send(page, MARKUP)
        expect(page.locator(".approval")).to_contain_text("<script>alert(2)</script>")
        expect(page.locator(".approval pre *")).to_have_count(0)
        click(page, "Deny")
        shows(page, MARKUP, "refund · declined", MARKUP)
        expect(page.get_by_role("button", name="Stop")).to_be_disabled()
        send(page, "Again")
        expect(page.locator(".error")).to_contain_text("<i>no")
        shows_before_and_after_a_reload(page, *page.locator("#log > *").all_text_contents())
        expect(page.locator("#log > * > *")).to_have_count(0)
    assert server.refunds == []


def test_an_approval_survives_a_reload_a_restart_and_a_kill(page, server):
    server.start()
    page.goto(server.url)
    send(page, "Please refund order 42.")
    approve = page.get_by_role("button", name="Approve")
    expect(approve).to_be_visible()
    waiting = page.locator("#log > *").all_text_contents()
    shows_before_and_after_a_reload(page, *waiting)

    for how in signal.SIGTERM, signal.SIGKILL:
        server.stop(how)
        expect(page.get_by_role("status")).to_have_text("Reconnecting…")
        server.start()
        expect(page.get_by_role("status")).to_have_text("Connected")
        shows(page, *waiting)
    assert server.refunds == []

    approve.dblclick()
    outcome = "refund · completed", "The till says: Refunded 1250 cents for order 42."
    shows_before_and_after_a_reload(page, *waiting[:2], *outcome)
    assert server.refunds == [{"order_id": "42", "cents": 1250}]


def test_a_turn_and_a_draft_outlast_the_server(page, server):
    """The second server has another model, and the chat must not keep the name of the first."""
    server.start()
    page.goto(server.url)
    send(page, "Refund order 7.")
    expect(page.locator(".approval")).to_be_visible()
    page.reload()  # Opening a thread flushes it, so the kill cannot take the call with it.
    expect(page.locator(".approval")).to_be_visible()
    server.stop(signal.SIGKILL)
    expect(page.get_by_role("status")).to_have_text("Reconnecting…")
    page.get_by_label("Message").fill("Thanks.")
    click(page, "Steer")
    expect(page.get_by_role("alert")).to_contain_text("did not answer")

    with Loopback(says("Welcome.")) as model:
        server.start(model)
        expect(page.get_by_role("status")).to_have_text("Connected")
        click(page, "Steer")
        expect(page.locator(".pending")).to_have_text("Thanks.")
        click(page, "Approve")
        so_far = "Refund order 7.", "I can do that.", "refund · completed"
        shows(page, *so_far, "Thanks.", "Welcome.")
    assert model.requests[0].json["model"] == "real"
    assert server.refunds == [{"order_id": "7", "cents": 1250}]

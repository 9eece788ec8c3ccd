"""Looks for the defects of Codex 0.150.0 that no recording can hold, most being down to timing.

Each probe makes one try, and yields the names of the defects that showed.
"""

import collections

import click

from ..loopback import Gate, calls, says
from .client import Stuck, poll, text
from .workspace import open_workspace

#: For what a sound server does at once.
SOON = 3
#: The marked process is a child of the command's own process.
WITH_A_CHILD = "./hold {0} & wait"


class Try:
    """A fresh thread, in a server that stays for the next try unless this one ends it."""

    def __init__(self, space, number):
        if not space.clients or space.clients[-1].process.poll() is not None:
            space.start().initialize()
        self.space, self.model, self.client = space, space.model, space.clients[-1]
        self.mark = f"p{number}"
        self.ids = {
            "threadId": self.client.call("thread/start", cwd=str(space.cwd))["thread"]["id"]
        }

    def will(self, *replies):
        """A request that was cut off may use up none, so the last is for all that follow."""
        self.model.replies.clear()
        self.model.replies += [*replies, *[replies[-1]] * 3]

    def start(self, words="Go."):
        return self.client.call("turn/start", **self.ids, input=text(words))["turn"]["id"]

    def notice(self, method):
        return self.client.notice(method, self.ids)["params"]

    def interrupt(self, turn_id):
        id = self.client.submit("turn/interrupt", **self.ids, turnId=turn_id)
        return "result" in self.client.response(id)

    def items(self):
        turns = self.client.call("thread/read", **self.ids, includeTurns=True)["thread"]["turns"]
        return [item["type"] for turn in turns for item in turn["items"]]

    def start_shell(self):
        self.client.call("thread/shellCommand", **self.ids, command=WITH_A_CHILD.format(self.mark))
        self.wait_for_child()

    def wait_for_child(self):
        if not poll(lambda: self.space.started(self.mark)):
            raise Stuck("the command never started")

    def child_survives(self):
        survives = not poll(lambda: self.mark not in self.space.alive(), SOON)
        self.space.finish(self.mark)
        return survives


def interrupt_after_the_response(it):
    it.will(says("Hm", gate := Gate()))
    if not it.interrupt(it.start()):
        yield "the interrupt is refused"
    gate.open()
    it.notice("turn/completed")


def interrupt_after_turn_started(it):
    it.will(says("Hm", gate := Gate()))
    it.client.submit("turn/start", **it.ids, input=text("Go."))
    if not it.interrupt(it.notice("turn/started")["turn"]["id"]):
        yield "the interrupt is refused"
    gate.open()
    it.notice("turn/completed")
    if "userMessage" not in it.items():
        yield "the user's message is lost"


def steer_as_the_turn_ends(it):
    it.will(says("One.", gate := Gate()), says("Two."))
    turn_id = it.start()
    it.notice("item/agentMessage/delta")
    gate.open()
    if len(it.model.requests) % 3:  # Aim at either side of the turn's last look at its input.
        it.client.notice("item/completed", it.ids | {"item.type": "agentMessage"})
    steer = it.client.submit("turn/steer", **it.ids, expectedTurnId=turn_id, input=text("And?"))
    is_accepted = "result" in it.client.response(steer)
    it.notice("turn/completed")
    if it.items() != ["userMessage", "agentMessage"] * (1 + is_accepted):
        yield "the steer is unanswered"


def interrupt_twice(it):
    it.will(says("Hm", gate := Gate()))
    turn_id = it.start()
    it.notice("item/agentMessage/delta")
    it.interrupt(turn_id)
    it.notice("turn/completed")
    try:
        it.client.response(it.client.submit("turn/interrupt", **it.ids, turnId=turn_id), SOON)
    except Stuck:
        yield "the second interrupt gets no response"
    gate.open()


def interrupt_a_silent_model(it):
    it.will(says("Hm", gate := Gate()))
    turn_id = it.start()
    it.notice("item/agentMessage/delta")
    it.model.hung_up.clear()
    it.interrupt(turn_id)
    if not poll(it.model.hung_up.is_set, SOON):
        yield "the model's connection stays open"
    gate.open()


def interrupt_a_review(it):
    it.will(says("Hm", gate := Gate()))
    target = {"type": "custom", "instructions": "Look."}
    turn_id = it.client.call("review/start", **it.ids, target=target)["turn"]["id"]
    if it.notice("turn/started")["turn"]["id"] != turn_id:
        yield "the review is announced under another id"
    if not it.interrupt(turn_id):
        yield "the interrupt is refused"
    gate.open()
    it.notice("turn/completed")


def interrupt_a_users_command(it):
    it.start_shell()
    it.interrupt(it.notice("turn/started")["turn"]["id"])
    if it.child_survives():
        yield "its child survives"


def exit_during_a_users_command(it):
    it.start_shell()
    it.client.close_stdin()
    if it.child_survives():
        yield "its child survives"


def kill_during_the_models_command(it):
    it.will(calls("exec_command", cmd=WITH_A_CHILD.format(it.mark), yield_time_ms=30_000))
    it.start()
    it.wait_for_child()
    it.client.kill()
    if it.child_survives():
        yield "its child survives"


PROBES = {
    probe.__name__: probe
    for probe in (
        interrupt_after_the_response,
        interrupt_after_turn_started,
        steer_as_the_turn_ends,
        interrupt_twice,
        interrupt_a_silent_model,
        interrupt_a_review,
        interrupt_a_users_command,
        exit_during_a_users_command,
        kill_during_the_models_command,
    )
}


def count(name, tries):
    """How often each defect showed."""
    with open_workspace() as space:
        shown = (defect for number in range(tries) for defect in PROBES[name](Try(space, number)))
        return dict(collections.Counter(shown))


@click.command(help=__doc__.splitlines()[0])
@click.argument("names", nargs=-1, type=click.Choice(PROBES), metavar="[PROBE]...")
@click.option("--tries", type=click.IntRange(1), default=200)
def main(names, tries):
    is_sound = True
    for name in names or PROBES:
        found = count(name, tries)
        click.echo(f"{name}: {found or 'none'} in {tries} tries")
        is_sound &= not found
    raise SystemExit(not is_sound)


if __name__ == "__main__":
    main()

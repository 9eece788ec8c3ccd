"""A server and its threads, as a client sees them."""

from ..conformance.client import OURS, dig, text


class Talk:
    """One thread of a server."""

    def __init__(self, client, opened):
        self.client, self.opened, self.id = client, opened, opened["thread"]["id"]

    def call(self, method, /, **params):
        return self.client.call(method, threadId=self.id, **params)

    def error(self, method, /, **params):
        return self.client.response(self.client.submit(method, threadId=self.id, **params))["error"]

    def start(self, words="Go.", **params):
        return self.call("turn/start", **{"input": text(words)} | params)["turn"]["id"]

    def run(self, words="Go.", **params):
        return self.ending(self.start(words, **params))

    def ending(self, turn_id):
        return self.next("turn/completed", {"turn.id": turn_id})["turn"]

    def asked(self, method, where=None):
        return self.client.notice(method, {"threadId": self.id} | (where or {}))

    def next(self, method, where=None):
        return self.asked(method, where)["params"]

    def item(self, type):
        return self.next("item/completed", {"item.type": type})["item"]

    def seen(self, method):
        ours = (m for m in list(self.client.received) if dig(m, "params.threadId") == self.id)
        return [message["params"] for message in ours if message["method"] == method]

    def turns(self):
        return self.call("thread/read", includeTurns=True)["thread"]["turns"]


class Server:
    def __init__(self, space, *flags):
        self.space, self.model = space, space.model
        self.client = space.start([*OURS, *flags])
        self.client.initialize()

    def talk(self, *replies, **params):
        self.model.replies += replies
        params = {"cwd": str(self.space.cwd)} | params
        return Talk(self.client, self.client.call("thread/start", **params))

    def reopen(self, talk, method="thread/resume", **params):
        return Talk(self.client, self.client.call(method, threadId=talk.id, **params))

    def error(self, method, /, **params):
        return self.client.response(self.client.submit(method, **params))["error"]

    @property
    def last_request(self):
        return self.model.requests[-1].json

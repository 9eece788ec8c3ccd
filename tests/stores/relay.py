"""A TCP relay on loopback, which plays a bad network between a store and its test server."""

import contextlib

import trio


class Relay:
    """While `drops_replies`, the server acts on what it is sent, but its answers are lost."""

    def __init__(self, server):
        self.drops_replies = False
        self.requests = 0
        self.connections = 0
        self._server = server

    async def start(self, nursery):
        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await nursery.start(trio.serve_listeners, self._relay, [listener])
        self.url = self._server.url_for(listener.socket.getsockname()[1])
        return self

    async def _relay(self, client):
        self.connections += 1
        try:
            async with (
                await trio.open_tcp_stream("127.0.0.1", self._server.port) as server,
                trio.open_nursery() as nursery,
            ):
                nursery.start_soon(self._pump, client, server, self._request, nursery.cancel_scope)
                nursery.start_soon(self._pump, server, client, self._reply, nursery.cancel_scope)
        finally:
            self.connections -= 1

    async def _pump(self, source, sink, passes, scope):
        with contextlib.suppress(trio.BrokenResourceError):
            async for data in source:
                if passes():
                    await sink.send_all(data)
        scope.cancel()

    def _request(self):
        self.requests += 1
        return True

    def _reply(self):
        return not self.drops_replies

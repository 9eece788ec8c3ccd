"""How fast audio is relayed: `python tests/benchmarks/realtime.py`.

A child process echoes each sample, so the thread carries the audio both ways at once. The figure
is seconds of audio for each second of this process's CPU time, and of wall time.
"""

import base64
import json
import subprocess
import sys
import time
from statistics import median

import trio
from websockets.sync.server import serve

from codex_trio import events, open_thread, ops
from codex_trio.services.realtime import Realtime
from codex_trio.testing import ScriptedModel

RATE = 24_000
SECONDS = 200
RUNS = 5
#: Frames that may be on their way. This is less than the queue holds, so none is dropped.
WINDOW = 128


def run_echo():
    """It answers in pieces of the size that the model's name gives, however frames were joined."""

    def echo(socket):
        size, heard = int(socket.request.path.rpartition("=")[2]), b""
        for message in socket:
            heard += base64.b64decode(json.loads(message).get("audio", ""))
            while len(heard) >= size:
                delta, heard = base64.b64encode(heard[:size]).decode(), heard[size:]
                socket.send(f'{{"type":"response.output_audio.delta","delta":"{delta}"}}')

    with serve(echo, "127.0.0.1", 0) as server:
        print(server.socket.getsockname()[1], flush=True)
        server.serve_forever()


async def relay(url, frame_ms):
    size, count = 2 * RATE * frame_ms // 1000, SECONDS * 1000 // frame_ms
    frame = ops.AudioFrame(base64.b64encode(bytes(size)).decode(), RATE, 1)
    window = trio.Semaphore(WINDOW)

    async def speak():
        for _ in range(count):
            if window.value:
                window.acquire_nowait()
            else:
                await window.acquire()
            await thread.submit(ops.RealtimeConversationAudio(frame))

    services = [Realtime(str(size), base_url=url, api_key="")]
    async with open_thread(model=ScriptedModel([]), services=services) as thread:
        with thread.events() as stream:
            await thread.perform(ops.RealtimeConversationStart("audio"))
            while not isinstance((await anext(stream)).msg, events.RealtimeConversationStarted):
                pass
            cpu, wall = time.process_time(), time.perf_counter()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(speak)
                for _ in range(count):
                    assert (await anext(stream)).msg.payload["AudioOut"]["data"] == frame.data
                    window.release()
            return SECONDS / (time.process_time() - cpu), SECONDS / (time.perf_counter() - wall)


def main():
    with subprocess.Popen([sys.executable, __file__, "echo"], stdout=subprocess.PIPE) as echo:
        try:
            url = f"ws://127.0.0.1:{int(echo.stdout.readline())}"
            for frame_ms in (20, 40, 100):
                runs = [trio.run(relay, url, frame_ms) for _ in range(RUNS)]
                by_cpu, by_wall = map(median, zip(*runs, strict=True))
                print(f"{frame_ms:3} ms frames: {by_cpu:.0f}x by CPU, {by_wall:.0f}x by the clock")
        finally:
            echo.kill()


if __name__ == "__main__":
    run_echo() if sys.argv[1:] == ["echo"] else main()

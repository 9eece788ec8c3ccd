"""The chat example as a real process, which can be stopped and started on one port."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "docs" / "examples" / "chat" / "server.py"


class ChatServer:
    def __init__(self, data):
        self.data, self.port, self._process = data, 0, None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process is not None:
            self.stop(signal.SIGKILL)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def refunds(self):
        ledger = self.data / "refunds.jsonl"
        return [*map(json.loads, ledger.read_text().splitlines())] if ledger.exists() else []

    def start(self, model=None):
        """With the example's own script, or with `--model` and a `Loopback`."""
        command = [sys.executable, SCRIPT, f"--port={self.port}", f"--data={self.data}"]
        environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENAI_")}
        if model is not None:
            command.append("--model=real")
            environment["OPENAI_BASE_URL"] = model.url
        self._process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        banner = self._process.stderr.readline()
        listening = re.search(r"Running on http://127\.0\.0\.1:(\d+)", banner)
        assert listening, banner + self._process.stderr.read()
        self.port = int(listening[1])

    def stop(self, how):
        process, self._process = self._process, None
        process.send_signal(how)
        _, complaints = process.communicate()
        assert not complaints, complaints
        assert process.returncode == (-how if how == signal.SIGKILL else 0)

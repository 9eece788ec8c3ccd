import os
from contextlib import ExitStack

import pytest

from ..loopback import Loopback
from .programs import Cli


@pytest.fixture
def cli(tmp_path, capfd):
    """The program, with a home and a working folder of its own, and no way to a real service."""
    env = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    with ExitStack() as stack:
        server = stack.enter_context(Loopback())
        folder = tmp_path.resolve() / "work"
        folder.mkdir()
        env |= {
            "CODEX_HOME": str(tmp_path / "home"),
            "HOME": str(tmp_path / "user"),
            "OPENAI_BASE_URL": server.url,
            "TERM": "xterm",
        }
        cli = Cli(server, folder, env, stack, capfd)
        # The same on any machine, whether or not it has bubblewrap.
        cli.configure('approval_policy = "untrusted"\nsandbox_mode = "danger-full-access"')
        yield cli

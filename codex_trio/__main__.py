import sys

if not sys.flags.safe_path:
    del sys.path[0]  # The working folder, where the agent's commands can write.

from .cli import main

main(prog_name="codex-trio")

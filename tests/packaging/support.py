import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")
_NOT_INHERITED = ("OPENAI_", "PYTEST_", "PYTHON")


def run(*command, status=0, **options):
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


class User:
    """Someone with an empty folder and a new virtual environment, far from the checkout."""

    def __init__(self, home):
        self.folder, venv = home / "work", home / "venv"
        self.folder.mkdir()
        run(UV, "venv", "--seed", "--python", sys.executable, venv)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        self.env |= {
            "CODEX_HOME": str(home / "codex"),
            "PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "VIRTUAL_ENV": str(venv),
        }

    def run(self, *command, status=0, **variables):
        return run(*command, status=status, cwd=self.folder, env=self.env | variables)

    def install(self, *arguments):
        self.run(UV, "pip", "install", *arguments)

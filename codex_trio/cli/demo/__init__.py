"""`codex-trio demo`: scenes on the real engine, with a scripted model."""

import tempfile
from pathlib import Path

from ..hosting import open_trace
from ..output import Output
from ..status import COMPLETED
from .scenes import SCENES
from .stage import Stage


async def play(trace_path: Path | None) -> int:
    output = Output()
    with open_trace(trace_path) as trace, tempfile.TemporaryDirectory(prefix="codex-trio-") as name:
        stage = Stage(Path(name), trace, output.stdout)
        stage.heading("codex-trio demo")
        stage.tell("The model is scripted: its words are fixed, and no network is used.")
        stage.tell("The engine, the files and the processes are real, and each ✓ is checked.")
        try:
            for number, (title, scene) in enumerate(SCENES.items(), 1):
                stage.heading(f"\n{number}. {title}")
                await output.flush()
                await scene(stage)
            stage.heading(f"\nAll {stage.checks} checks passed.")
            stage.tell("For a real model, set OPENAI_API_KEY or OPENAI_BASE_URL: codex-trio run")
            await output.flush()
        finally:
            await output.flush_before_exit()
    return COMPLETED

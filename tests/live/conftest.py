"""A real llama-server on loopback. What it needs is installed once, under .cache/live."""

import os
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import httpx2
import pytest

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".cache" / "live"
WEIGHTS = "HuggingFaceTB/SmolLM2-360M-Instruct"


def run(*command):
    print("+", *command, flush=True)
    subprocess.run(command, check=True)


def find_server():
    installed = CACHE / "llama" / "bin" / "llama-server"
    if installed.exists():
        return installed
    if found := shutil.which("llama-server"):
        return found
    if not shutil.which("micromamba"):
        pytest.exit("make live needs llama-server on PATH, or micromamba to install it", 1)
    run(
        "micromamba",
        "create",
        "-qy",
        "-p",
        CACHE / "llama",
        "-c",
        "conda-forge",
        "llama.cpp=*=cpu*",
    )
    return installed


def find_model():
    model, tools, weights = CACHE / "model.gguf", CACHE / "venv" / "bin", CACHE / "weights"
    if not model.exists():
        files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
        unfinished = model.with_suffix(".part")
        run(sys.executable, "-m", "venv", tools.parent)
        run(tools / "pip", "install", "--quiet", "gguf", "numpy", "huggingface_hub")
        run(tools / "hf", "download", WEIGHTS, *files, "--local-dir", weights)
        run(tools / "python", HERE / "convert.py", weights, unfinished)
        unfinished.rename(model)
    return model


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@dataclass
class Llama:
    url: str
    log: Path

    def get(self, path):
        return httpx2.get(self.url + path, trust_env=False, timeout=60)

    def is_ready(self):
        try:
            return self.get("/health").is_success
        except httpx2.TransportError:
            return False

    def slot(self):
        """The server's own view of its one slot, with the prompt that it was last given."""
        [slot] = self.get("/slots").json()
        return slot


@pytest.fixture(scope="session")
def llama():
    CACHE.mkdir(parents=True, exist_ok=True)
    command = [find_server(), "--model", find_model(), "--threads", "1", "--parallel", "1"]
    port = free_port()
    command += ["--host", "127.0.0.1", "--port", str(port), "--ctx-size", "8192", "--slots"]
    command += ["--jinja", "--chat-template-file", HERE / "tools.jinja"]
    server = Llama(f"http://127.0.0.1:{port}", CACHE / "server.log")
    environment = {**os.environ, "LLAMA_SERVER_SLOTS_DEBUG": "1"}  # Puts the prompt in /slots.
    with (
        server.log.open("wb") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=environment) as process,
    ):
        try:
            while not server.is_ready():
                assert process.poll() is None, f"llama-server failed; see {server.log}"
                time.sleep(0.1)
            yield server
        finally:
            process.kill()

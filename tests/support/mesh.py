"""A home with a real mesh, and the small functions that tests of a mesh share."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import psutil
import pytest

from greenroom.client import Client
from greenroom.core.settings import Settings, as_variables
from tests.support.command_line import run_in_process, run_in_subprocess

HELLO = {"chat_history": [{"sender": "user", "message": "Hello"}]}
# A spec with short prompts and replies.
QUICK = {"generation_params": {"max_input_tokens": 128, "max_output_tokens": 8, "best_of": 2}}
QUICK_FLAGS = [f"--set=generation_params.{key}={value}" for key, value in QUICK["generation_params"].items()]
# For tests that are not about quantization. With this profile the quantizer's worker does not import torch.
UNQUANTIZED = QUICK | {"profile": "none"}


class Home:
    """A home folder and the environment of a shell that uses it. Its mesh runs in a process of its own."""

    def __init__(self, path, **settings):
        self.path, self.environment = path, dict(os.environ)
        self.configure(**{"home": path, "backoff_seconds": 0.05, "background_stages": "none"} | settings)

    def configure(self, **settings):
        """A lower-case name is a Greenroom setting, and an upper-case one is an environment variable."""
        for name, value in settings.items():
            value = str(value) if isinstance(value, Path) else value
            self.environment |= {name: value} if name.isupper() else as_variables({name: value})

    def start(self):
        self.run("up", "--detach")

    def stop(self):
        self.run("down")

    def run(self, *arguments, code=0, new_process=False, **options):
        """Runs a command and checks its exit code. Pass `new_process` for a command that serves."""
        # huggingface_hub reads its variables at import, so in this process it would ignore the home's and call the Hub.
        has_hub_variables = any(name.startswith("HF_") for name, _ in self.environment.items() - os.environ.items())
        run = run_in_subprocess if new_process or has_hub_variables else run_in_process
        done = run([*map(str, arguments)], self.environment, **options)
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def spawn(self, *arguments, program=("-m", "greenroom.cli")):
        """Starts a command in a new process, without waiting for it."""
        command = [sys.executable, *program, *map(str, arguments)]
        return subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, text=True)

    def client(self, **options):
        """Starts the mesh unless it is running, and connects to it."""
        self.start()
        return Client(settings=Settings(home=self.path), **options)

    def processes(self):
        """Every process that was started with this home, whether or not the mesh has a record of it."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("GREENROOM_HOME") == str(self.path):
                    found.append(process)
        return found


def stages(record):
    """A submission's stages, by name."""
    return {stage.name: stage for stage in record.stages}


def folder_of(record):
    """The folder of a submission's or a job's artifact in a local store."""
    return Path(url2pathname(urlsplit(record.artifact.uri).path))


def eventually(condition, seconds=60):
    """Polls until `condition` returns a true value, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def unavailable(reason):
    """Skips the test because something is not installed, or fails it under REQUIRE_REAL_PARTS."""
    (pytest.fail if os.getenv("REQUIRE_REAL_PARTS") else pytest.skip)(reason)


def program(name):
    """The path of a program, found on PATH or where .ci/run installs it."""
    found = shutil.which(name) or shutil.which(name, path=Path(tempfile.gettempdir(), "greenroom-ci/tools/bin"))
    return found or unavailable(f"no {name} on PATH")

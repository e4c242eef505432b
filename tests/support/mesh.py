"""The real command line, in a home of its own."""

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
from greenroom.core.settings import Settings

QUICK = {"generation_params": {"max_input_tokens": 128, "max_output_tokens": 8, "best_of": 2}}
QUICK_FLAGS = [f"--set=generation_params.{key}={value}" for key, value in QUICK["generation_params"].items()]


class Home:
    def __init__(self, path, **variables):
        self.path = path
        self.environment = os.environ | {"GREENROOM_HOME": str(path), "GREENROOM_BACKOFF_SECONDS": "0.05"}
        self.environment |= {"GREENROOM_BACKGROUND_STAGES": "none", **variables}

    def run(self, *arguments, code=0, **options):
        command = [sys.executable, "-m", "greenroom.cli", *map(str, arguments)]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=400, **options)
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def spawn(self, *arguments, program=("-m", "greenroom.cli")):
        command = [sys.executable, *program, *map(str, arguments)]
        return subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, text=True)

    def client(self, **options):
        self.run("up", "--detach")
        return Client(settings=Settings(home=self.path), **options)

    def processes(self):
        """All that were started with this home, whatever the mesh remembers of them."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("GREENROOM_HOME") == str(self.path):
                    found.append(process)
        return found


def stages(record):
    return {stage.name: stage for stage in record.stages}


def folder_of(record):
    return Path(url2pathname(urlsplit(record.artifact.uri).path))


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def unavailable(reason):
    (pytest.fail if os.getenv("REQUIRE_REAL_PARTS") else pytest.skip)(reason)


def program(name):
    """On PATH, or where .ci/run installs it."""
    found = shutil.which(name) or shutil.which(name, path=Path(tempfile.gettempdir(), "greenroom-ci/tools/bin"))
    return found or unavailable(f"no {name} on PATH")

"""Times whole commands, and measures the memory of all the processes that they start."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import NamedTuple

import psutil

GREENROOM = [sys.executable, "-m", "greenroom.cli"]


class Run(NamedTuple):
    seconds: float
    peak_bytes: int  # the sum of the resident sizes
    output: str


def run(command: list, environment: dict[str, str] | None = None) -> Run:
    os.sync()
    start, peak, tree = time.perf_counter(), 0, set()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen([*map(str, command)], stdout=out, stderr=log, env=environment)
        for tick in range(sys.maxsize):
            if process.poll() is not None:
                break
            with contextlib.suppress(psutil.Error):
                tree = {process, *process.children(recursive=True)} if tick % 10 == 0 else tree
                peak = max(peak, sum(member.memory_info().rss for member in tree))
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        out.seek(0), log.seek(0)
        assert process.returncode == 0, log.read()[-2000:]
        return Run(seconds, peak, out.read())


@contextlib.contextmanager
def empty_home() -> Iterator[dict[str, str]]:
    """Yields the environment of a new home, in which a command has to start its mesh and finds no cached result."""
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | {"GREENROOM_HOME": home, "GREENROOM_DEVICES": "cpu"}
        try:
            yield environment
        finally:
            subprocess.run([*GREENROOM, "down"], env=environment, check=True, capture_output=True)

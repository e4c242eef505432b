"""Processes remembered in the home, so that a later command can find and end them."""

import contextlib
import json
import os
import signal
from pathlib import Path
from typing import Any

import psutil

from greenroom.core.io import disk


def remember(path: Path, pid: int, **facts: object) -> None:
    # With its start time, because the system hands a dead process's id to another.
    disk.write_atomically(path, json.dumps({"pid": pid, "started": _started(psutil.Process(pid)), **facts}).encode())


def recall(path: Path) -> tuple[psutil.Process, dict[str, Any]] | None:
    """The remembered process and its facts, if it still runs."""
    with contextlib.suppress(OSError, ValueError, psutil.Error):
        facts = json.loads(path.read_bytes())
        process = psutil.Process(facts["pid"])
        if abs(_started(process) - facts["started"]) < 2 and is_alive(process):
            return process, facts
    return None


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _started(process: psutil.Process) -> float:
    # Linux derives a start time from the boot time, which moves whenever the clock is set.
    return process.create_time() - (psutil.boot_time() if psutil.LINUX else 0)


def kill_children() -> None:
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()


def kill_group(leader: int) -> None:
    """Ends what a worker has started and, being killed, could not end itself."""
    if hasattr(os, "killpg"):
        with contextlib.suppress(OSError):
            os.killpg(leader, signal.SIGKILL)


def workers_folder(home: Path) -> Path:
    return home / "run" / "workers"


def scratch_folder(home: Path, pid: int) -> Path:
    """For a worker's temporary files, which are removed however it ends."""
    return home / "run" / "scratch" / str(pid)


def reap_workers(home: Path) -> list[psutil.Process]:
    """Kills the workers of a mesh that is gone."""
    killed = []
    for path in workers_folder(home).glob("*.json"):
        if found := recall(path):
            with contextlib.suppress(psutil.Error):
                for process in (*found[0].children(recursive=True), found[0]):
                    process.kill()
                killed.append(found[0])
        path.unlink(missing_ok=True)
    disk.remove(scratch_folder(home, 0).parent)
    return killed

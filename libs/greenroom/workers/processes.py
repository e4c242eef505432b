"""PID files in the home, through which a later command finds and kills processes."""

import contextlib
import json
import os
import signal
from pathlib import Path
from typing import Any

import psutil

from greenroom.core.io import disk


def write_pid_file(path: Path, pid: int, **details: object) -> None:
    """Writes a PID file. It has the start time too, because the system reuses the ids of dead processes."""
    details |= {"pid": pid, "started": _start_time(psutil.Process(pid))}
    disk.write_atomically(path, json.dumps(details).encode())


def read_pid_file(path: Path) -> tuple[psutil.Process, dict[str, Any]] | None:
    """Reads a PID file. Returns the process and its details, or None if it no longer runs."""
    with contextlib.suppress(OSError, ValueError, psutil.Error):
        details = json.loads(path.read_bytes())
        process = psutil.Process(details["pid"])
        if abs(_start_time(process) - details["started"]) < 2 and is_alive(process):
            return process, details
    return None


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _start_time(process: psutil.Process) -> float:
    # Linux derives a start time from the boot time, which moves whenever the clock is set.
    return process.create_time() - (psutil.boot_time() if psutil.LINUX else 0)


def kill_children() -> None:
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()


def kill_group(leader: int) -> None:
    """Kills a worker's process group, since a worker that was killed leaves its own children running."""
    if hasattr(os, "killpg"):
        with contextlib.suppress(OSError):
            os.killpg(leader, signal.SIGKILL)


def workers_folder(home: Path) -> Path:
    return home / "run" / "workers"


def scratch_root(home: Path) -> Path:
    return home / "run" / "scratch"


def scratch_folder(home: Path, pid: int) -> Path:
    """The folder for a worker's temporary files. It is removed however the worker ends."""
    return scratch_root(home) / str(pid)


def reap_workers(home: Path) -> list[psutil.Process]:
    """Kills the workers that a dead mesh left behind, and returns them."""
    killed = []
    for path in workers_folder(home).glob("*.json"):
        if found := read_pid_file(path):
            with contextlib.suppress(psutil.Error):
                for process in (*found[0].children(recursive=True), found[0]):
                    process.kill()
                killed.append(found[0])
        path.unlink(missing_ok=True)
    disk.remove(scratch_root(home))
    return killed

"""Processes remembered in the home, so that a later command can find and end them."""

import contextlib
import json
from pathlib import Path
from typing import Any

import psutil

from greenroom.core import disk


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


def workers_folder(home: Path) -> Path:
    return home / "run" / "workers"


def reap_workers(home: Path) -> list[psutil.Process]:
    """Kills the workers of a mesh that is gone."""
    killed = []
    for path in workers_folder(home).glob("*.json"):
        if found := recall(path):
            with contextlib.suppress(psutil.Error):
                found[0].kill()
                killed.append(found[0])
        path.unlink(missing_ok=True)
    return killed

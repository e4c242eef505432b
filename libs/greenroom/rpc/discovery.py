"""Service discovery within one home: each service writes its address to a file in `run/`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil
from filelock import FileLock, Timeout

from greenroom.core import VERSION
from greenroom.core.errors import WrongState
from greenroom.workers import processes

# In the order in which they start: a service comes after those that it calls.
CONTROL_SERVICES = ("storage", "quantizer", "deployer", "stress_checker", "trainer", "scorer", "gateway")


class Listing(NamedTuple):
    process: psutil.Process
    address: str
    version: str


def look_up(home: Path, service: str) -> Listing | None:
    found = processes.read_pid_file(home / "run" / f"{service}.json")
    return Listing(found[0], found[1]["address"], found[1]["version"]) if found else None


@contextlib.contextmanager
def reserved(home: Path, service: str) -> Iterator[None]:
    """Holds a lock that keeps a second copy of the service from starting in this home."""
    (home / "run").mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(home / "run" / f"{service}.lock").acquire(timeout=0)
    except Timeout:
        raise WrongState(f"a {service} already runs in {home}; `greenroom down` stops it") from None
    with lock:
        yield


@contextlib.contextmanager
def listed(home: Path, service: str, address: str) -> Iterator[None]:
    """Publishes the service's address while the block runs."""
    path = home / "run" / f"{service}.json"
    processes.write_pid_file(path, psutil.Process().pid, address=address, version=VERSION)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)

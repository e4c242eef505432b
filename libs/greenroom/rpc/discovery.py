"""How services that share a home find each other: each leaves its address in a file there."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil
from filelock import FileLock, Timeout

from greenroom.core import VERSION
from greenroom.core.errors import WrongState
from greenroom.workers import processes

CONTROL_SERVICES = (
    "storage",
    "quantizer",
    "deployer",
    "stress_checker",
    "trainer",
    "scorer",
    "gateway",
)  # callees first


class Listing(NamedTuple):
    process: psutil.Process
    address: str
    version: str


def look_up(home: Path, service: str) -> Listing | None:
    found = processes.recall(home / "run" / f"{service}.json")
    return Listing(found[0], found[1]["address"], found[1]["version"]) if found else None


@contextlib.contextmanager
def reserved(home: Path, service: str) -> Iterator[None]:
    """Keeps a second copy of a service out of a home."""
    (home / "run").mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(home / "run" / f"{service}.lock").acquire(timeout=0)
    except Timeout:
        raise WrongState(f"a {service} already runs in {home}; `greenroom down` stops it") from None
    with lock:
        yield


@contextlib.contextmanager
def listed(home: Path, service: str, address: str) -> Iterator[None]:
    path = home / "run" / f"{service}.json"
    processes.remember(path, psutil.Process().pid, address=address, version=VERSION)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)

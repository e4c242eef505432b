"""Finding, starting and stopping the embedded mesh: the background process that runs a home's services."""

import contextlib
import os
import subprocess
import sys
import time

import psutil
from filelock import FileLock

from greenroom.core import VERSION
from greenroom.core.errors import BadInput, WrongState
from greenroom.core.settings import Settings, as_variables
from greenroom.rpc import discovery
from greenroom.workers import processes

START_SECONDS, STOP_SECONDS = 120, 20


def find(settings: Settings) -> str | None:
    """Returns the address of the home's gateway, or None if it is not running."""
    listing = discovery.look_up(settings.home, "gateway")
    if listing and listing.version != VERSION:
        advice = "restart it with `greenroom down` and `greenroom up`"
        raise WrongState(f"the running Greenroom is version {listing.version}, and this is {VERSION}; {advice}")
    return listing.address if listing else None


def start(settings: Settings) -> str:
    """Starts the mesh in the background unless it is running, and returns its address."""
    if address := find(settings):
        return address
    with _start_lock(settings):
        if address := find(settings):
            return address
        environment = os.environ | as_variables(settings.model_dump(mode="json", exclude_unset=True, exclude_none=True))
        output = settings.home / "logs" / "start.log"
        output.parent.mkdir(exist_ok=True)
        with output.open("wb") as file:
            command = [sys.executable, "-P", "-m", "greenroom.cli", "up"]
            mesh = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=environment, start_new_session=True
            )
        deadline = time.monotonic() + START_SECONDS
        while not (address := find(settings)):
            if mesh.poll() is not None or time.monotonic() > deadline:
                mesh.kill()
                cause = output.read_text(errors="replace").strip().removeprefix("error: ")[-2000:]
                error = BadInput if mesh.returncode == 2 else WrongState
                raise error(f"Greenroom's services did not start: {cause or 'it timed out'}")
            time.sleep(0.02)
        return address


def stop(settings: Settings) -> bool:
    """Ends every service and worker of the home. Returns whether any service was running."""
    with _start_lock(settings):
        listings = (discovery.look_up(settings.home, service) for service in reversed(discovery.CONTROL_SERVICES))
        running = list(dict.fromkeys(listing.process for listing in listings if listing))
        for process in running:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()
                if not _wait_for_exit(process):
                    process.kill()
                    _wait_for_exit(process)
        for worker in processes.reap_workers(settings.home):
            _wait_for_exit(worker)
        return bool(running)


def _start_lock(settings: Settings) -> FileLock:
    (settings.home / "run").mkdir(parents=True, exist_ok=True)
    return FileLock(settings.home / "run" / "start.lock")


def _wait_for_exit(process: psutil.Process) -> bool:
    deadline = time.monotonic() + STOP_SECONDS
    while processes.is_alive(process) and time.monotonic() < deadline:
        time.sleep(0.02)
    return not processes.is_alive(process)

"""The checks of `greenroom doctor`, each with a fix for its failure. They start no mesh, and migrate nothing."""

import contextlib
import os
import sqlite3
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

from greenroom.cli.admin import data_location
from greenroom.cli.views.mesh import failing_loop
from greenroom.client import Client, embedded
from greenroom.core.db import sqlite
from greenroom.core.errors import Damaged, Exhausted, as_greenroom_error
from greenroom.core.formatting import byte_size
from greenroom.core.home import CLOSED
from greenroom.core.io import disk
from greenroom.core.settings import Settings
from greenroom.core.units import GIB
from greenroom.rpc.peer_account import can_tell_accounts
from greenroom.stores.open_store import open_store
from greenroom.workers.devices import working_hardware

LOW_DISK_BYTES, MIN_DISK_BYTES = 20 * GIB, GIB
PUBLIC_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HUB_SECONDS = 10

Finding = str | tuple[str, str]
"""What a check found. A pair is a warning, with its fix."""


class Failed(NamedTuple):
    """A failure with a specific fix, in place of the check's general one."""

    detail: str
    fix: str


class Check(NamedTuple):
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    fix: str | None


def run_checks(settings: Settings) -> list[Check]:
    """Runs all checks, or with a remote gateway, only the check of the connection to it."""
    quick = settings.model_copy(update={"max_attempts": 1})

    def run(name: str) -> Check:
        check, fix = CHECKS[name]
        try:
            found = check(quick)
        except Exception as cause:
            return Check(name, "failed", str(as_greenroom_error(cause)), fix)
        if isinstance(found, str):
            return Check(name, "ok", found, None)
        return Check(name, "failed" if isinstance(found, Failed) else "warning", *found)

    with ThreadPoolExecutor() as pool:
        return [*pool.map(run, ["mesh"] if settings.address else CHECKS)]


def _read_only(*paths: Path) -> Failed | None:
    for path in paths:
        if path.exists() and not os.access(path, os.W_OK):
            return Failed(f"{path} is read-only", "make it writable, or set GREENROOM_HOME to a folder of yours")
    return None


def _home(settings: Settings) -> Finding:
    if failure := _read_only(settings.home):
        return failure
    if not embedded.find(settings):
        data_location.check(settings)
        if not settings.admin_token and (settings.home / CLOSED).exists():
            return "it is closed, and no admin token is set", "set GREENROOM_ADMIN_TOKEN, or run `greenroom home open`"
    if not (settings.admin_token or can_tell_accounts()):
        return "this system cannot identify callers, so every account on it has access", "set GREENROOM_ADMIN_TOKEN"
    return f"the settings agree with those recorded in {settings.home}"


def _device(settings: Settings) -> Finding:
    devices, warnings = working_hardware(settings)
    found = ", ".join(f"{device.name} ({device.description}, {byte_size(device.memory_bytes)})" for device in devices)
    return (found, "; ".join(warnings)) if warnings else found


def _disk(settings: Settings) -> Finding:
    settings.home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=settings.home):
        found = f"{byte_size(free := disk.free_bytes(settings.home))} free in {settings.home}"
    if free < MIN_DISK_BYTES:
        raise Exhausted(found)
    return (found, "a 7B model needs about 25 GB; `greenroom gc` frees some") if free < LOW_DISK_BYTES else found


def _database(settings: Settings) -> Finding:
    if settings.database:
        from greenroom.core.db.postgres import Postgres

        query = "SELECT current_setting('server_version'), has_database_privilege(current_database(), 'CREATE')"
        server = Postgres(settings.database, "doctor")
        version, may_create = server.transact(lambda connection: connection.exec_driver_sql(query).one(), False)
        found = f"PostgreSQL {version}: {server.title}"
        return found if may_create else (found, "its user cannot create schemas; make it the database's owner")
    if not (path := settings.home / sqlite.FILE).exists():
        return f"SQLite: {path} will be made"
    if failure := _read_only(settings.home, path):  # SQLite writes its log beside the file, even to read
        return failure
    try:
        with contextlib.closing(sqlite3.connect(path)) as connection:
            [verdict] = connection.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.OperationalError as error:
        return Failed(f"{path}: {error}", "check its permissions and its disk, and that no other program has locked it")
    except sqlite3.Error as error:
        verdict = str(error)
    return f"SQLite: {path} is intact" if verdict == "ok" else Failed(f"{path}: {verdict}", "restore it from a backup")


def _store(settings: Settings) -> Finding:
    store, key = open_store(settings.store_uri, settings), f"drafts/doctor-{os.urandom(8).hex()}"
    store.write(key, key.encode())
    try:
        if store.read(key) != key.encode():
            raise Damaged(f"{store.uri(key)} does not hold what was written")
    finally:
        store.delete(key)
    return f"{settings.store_uri} can be written and read"


def _hub(settings: Settings) -> Finding:
    import huggingface_hub as hub

    if hub.is_offline_mode():
        return "HF_HUB_OFFLINE is set", "only folders and downloaded models work; unset it to use others"
    try:
        hub.HfApi().model_info(PUBLIC_MODEL, timeout=HUB_SECONDS)
    except Exception as error:
        advice = "check the network, HF_ENDPOINT and HF_TOKEN; folders and downloaded models work without it"
        return f"{hub.constants.ENDPOINT} does not answer ({type(error).__name__})", advice
    return f"{hub.constants.ENDPOINT} answers" + ("" if hub.get_token() else "; gated models need `hf auth login`")


def _mesh(settings: Settings) -> Finding:
    if not (settings.address or embedded.find(settings)):
        return "not running; any command that needs it starts it"
    with Client(settings=settings) as client:
        mesh = client.status()
    if down := [service.name for service in mesh.services if service.status != "serving"]:
        return f"{', '.join(down)} cannot be reached", "start each with `greenroom serve NAME`, or read its log"
    if mesh.failing_loops:
        found, fix = "\n".join(map(failing_loop, mesh.failing_loops)), "fix that cause; logs/mesh.log has more"
        return Failed(found, fix) if any(loop.failures > 1 for loop in mesh.failing_loops) else (found, fix)
    return f"version {mesh.version} is serving at {mesh.http_url}"


CHECKS: dict[str, tuple[Callable[[Settings], Finding], str]] = {
    "home": (_home, "unset the setting, or record the new location with `greenroom home set`"),
    "device": (_device, "set GREENROOM_DEVICES to auto, or to a GPU that nvidia-smi lists"),
    "disk": (_disk, "run `greenroom gc`, or set GREENROOM_HOME to a folder of yours with more room"),
    "database": (_database, "check GREENROOM_DATABASE and its server"),
    "store": (_store, "check GREENROOM_STORE; for S3, also that the bucket exists, the endpoint and the keys"),
    "hub": (_hub, "check HF_ENDPOINT and HF_TOKEN"),
    "mesh": (_mesh, "check GREENROOM_ADDRESS and GREENROOM_TOKEN, or restart with `greenroom down`"),
}

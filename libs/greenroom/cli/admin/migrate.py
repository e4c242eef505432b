"""Copying a home's database into PostgreSQL and its artifacts into S3. Nothing is removed from the home."""

import contextlib
import hashlib
import importlib
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from greenroom.cli.admin import data_location
from greenroom.core.cluster import tables as cluster_tables
from greenroom.core.db import sqlite
from greenroom.core.db.database import Database
from greenroom.core.errors import BadInput, Damaged, WrongState
from greenroom.core.home import remember
from greenroom.core.progress import Report
from greenroom.core.settings import Settings
from greenroom.core.telemetry.shared_traces import SharedTraces
from greenroom.core.telemetry.traces import LocalTraces
from greenroom.rpc import discovery
from greenroom.storage.owner_marks import OwnerMarks
from greenroom.storage.tables import holds
from greenroom.stores import artifacts
from greenroom.stores.open_store import open_store
from greenroom.stores.store import Store

# Device leases belong to running processes, so they are not copied.
SERVICES = ("storage", "quantizer", "deployer", "scorer", "trainer", "gateway")
BATCH_ROWS = 5000

Row = dict[str, Any]


@dataclass
class Moved:
    rows: dict[str, int] = field(default_factory=dict)
    files: int = 0
    bytes: int = 0
    traces: int = 0


def move(home: Settings, target: Settings, report: Report) -> Moved:
    """Copies the files first, so that no record refers to a missing file. Repeating it skips what has been copied."""
    if home.database or not (home.home / sqlite.FILE).exists():
        raise BadInput(
            f"{home.home} has no local database; unset GREENROOM_DATABASE, and give the target as --database"
        )
    if not target.store.startswith("s3://"):
        raise BadInput("--store must be such as s3://bucket/prefix")
    data_location.check(home)
    with contextlib.ExitStack() as stack:
        for service in discovery.CONTROL_SERVICES:
            stack.enter_context(discovery.reserved(home.home, service))
        copies: list[tuple[sa.Table, Database, Database]] = []
        for owner in (importlib.import_module(f"greenroom.{name}.tables") for name in SERVICES):
            folder = Path(str(owner.__file__)).parent
            old, new = (stack.enter_context(contextlib.closing(Database(side, folder))) for side in (home, target))
            copies += [(table, old, new) for table in owner.metadata.sorted_tables]
        Database(target, Path(cluster_tables.__file__).parent).close()
        stores = open_store(home.store_uri, home), open_store(target.store_uri, target)
        storage = next(copy[1:] for copy in copies if copy[0] is holds)
        _mark_artifacts(storage[0], stores[0], home.home)
        mover = _Mover(*stores, home.home, report)
        due = [copy for copy in copies if not mover.is_copied(*copy)]  # raises if the target has other data
        mover.copy_files()
        for copy in due:
            mover.copy_table(*copy)
            if not mover.is_copied(*copy):
                raise Damaged(f"the table {copy[0].name} is empty after it was copied")
        _mark_artifacts(storage[1], stores[1], home.home)  # the old home may restart and share this store
        mover.copy_traces(home, target)
        remember(home.home, data_location.check(home)._replace(moved_to=data_location.location_of(target)))
        return mover.moved


def _mark_artifacts(database: Database, store: Store, home: Path) -> None:
    marks = OwnerMarks(database, store, home)
    for digest in marks.missing():
        marks.add(digest)


class _Mover:
    def __init__(self, source: Store, target: Store, scratch: Path, report: Report) -> None:
        self._source, self._target, self._scratch, self._report, self.moved = source, target, scratch, report, Moved()

    def copy_files(self) -> None:
        """Copies each file and reads it back. Artifacts are checked against their manifests, which are copied last."""
        found = self._source.list("", recursive=True)
        sizes = {key: entry.size for key, entry in found.items() if not key.startswith(f"{artifacts.OWNERS}/")}
        existing = self._target.list("", recursive=True)
        manifests = [key for key in sizes if key.startswith("artifacts/") and key.endswith(f"/{artifacts.MANIFEST}")]
        checksums = {
            f"{artifacts.artifact_prefix(artifact.digest)}/{file.path}": file.sha256
            for artifact in (artifacts.read_artifact(self._source, f"sha256:{key.split('/')[1]}") for key in manifests)
            for file in artifact.files
        }
        if missing := checksums.keys() - sizes.keys():
            raise Damaged(f"{self._source.uri(min(missing))} is missing; tear down what uses it, then move again")

        def copy(key: str) -> int:
            if (sha256 := self._source.sha256(key)) != checksums.get(key, sha256):
                raise Damaged(f"{self._source.uri(key)} is damaged; tear down what uses it, then move again")
            if key not in existing or self._target.sha256(key) != sha256:
                with self._opened(key) as path:
                    self._target.upload(key, path, sha256)
                if self._target.sha256(key) != sha256:
                    raise Damaged(f"{self._target.uri(key)} differs from what was sent; move again")
            return sizes[key]

        total = sum(sizes.values())
        with ThreadPoolExecutor(artifacts.PARALLEL_FILES) as pool:
            for keys in (sizes.keys() - manifests, manifests):
                for size in pool.map(copy, keys):
                    self.moved.files, self.moved.bytes = self.moved.files + 1, self.moved.bytes + size
                    self._report("copying the artifacts", self.moved.bytes, total)

    def copy_table(self, table: sa.Table, source: Database, target: Database) -> None:
        def copy(connection: sa.Connection) -> None:
            for rows in _batches(table, source):
                connection.execute(table.insert(), rows)
            if (counter := table.autoincrement_column) is not None:
                sequence = sa.func.pg_get_serial_sequence(table.name, counter.name)
                connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(counter))))

        self._report(f"copying {table.name}", 0, 0)
        target.transact(copy, True)

    def is_copied(self, table: sa.Table, source: Database, target: Database) -> bool:
        self._report(f"comparing {table.name}", 0, 0)
        expected, actual = (_checksum(_batches(table, side)) for side in (source, target))
        if actual[0] and actual != expected:
            raise WrongState(f"the target has other {table.name} than this home; move into a new, empty database")
        self.moved.rows[table.name] = expected[0]
        return actual == expected

    def copy_traces(self, home: Settings, target: Settings) -> None:
        local, shared = LocalTraces(home.home), SharedTraces(target)
        for trace_id in local.ids():
            shared.keep(trace_id)
            shared.add(local.read(trace_id))
            self.moved.traces += 1
        shared.shutdown()  # type: ignore[no-untyped-call]

    @contextlib.contextmanager
    def _opened(self, key: str) -> Iterator[Path]:
        if path := self._source.folder(key):
            yield path
            return
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            self._source.download(key, Path(folder, "file"))
            yield Path(folder, "file")


def _batches(table: sa.Table, database: Database) -> Iterator[list[Row]]:
    with database.engine.connect() as connection:
        for rows in connection.execute(table.select().execution_options(yield_per=BATCH_ROWS)).mappings().partitions():
            yield [*map(dict, rows)]


def _checksum(batches: Iterator[list[Row]]) -> tuple[int, int]:
    """The number of rows, and the sum of their hashes, which does not depend on their order."""
    count = total = 0
    for row in (row for rows in batches for row in rows):
        count, total = count + 1, total + int.from_bytes(hashlib.sha256(repr(row).encode()).digest())
    return count, total

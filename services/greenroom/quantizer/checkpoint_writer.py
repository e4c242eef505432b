"""Writes a quantized checkpoint into a store.

Downloads, conversions and shards each have their own threads, so that fetching, reading, quantizing, hashing,
writing and uploading all overlap. Memory holds a few blocks of rows for each shard in flight.
"""

import functools
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from greenroom.core.errors import Aborted
from greenroom.core.progress import Report
from greenroom.core.settings import Settings
from greenroom.formats.checkpoint import CONFIG, INDEX
from greenroom.formats.profiles import Profile
from greenroom.formats.tensor_reader import TensorReader
from greenroom.quantizer import plan
from greenroom.quantizer.journal import Journal
from greenroom.quantizer.shards import Converter, shard_chunks
from greenroom.stores.store import Store
from greenroom.v1.resources_pb2 import File
from greenroom.workers.devices import thread_count

MAX_SHARDS_IN_FLIGHT = 8

Producer = Callable[[], Iterable[Any]]


class CheckpointWriter:
    """Skips the files that the journal records as finished, so an interrupted run resumes."""

    def __init__(
        self, reader: TensorReader, profile: Profile, store: Store, journal: Journal, settings: Settings, report: Report
    ) -> None:
        self._checkpoint, self._profile, self._store, self._journal = reader.checkpoint, profile, store, journal
        self._threads, self._report, self._stored = thread_count(settings), report, store.list("")
        self._shards = plan.shards(reader.checkpoint, profile, settings.shard_bytes)
        self.remaining = [t for name, tensors in self._shards.items() if not self._finished(name) for t in tensors]
        self._done = reader.checkpoint.size - sum(tensor.size for tensor in self.remaining)
        self._progress_lock, self._failed, self._interrupted = threading.Lock(), False, False

    def run(self, converter: Converter) -> list[File]:
        """Writes config.json last, so that a folder that has it is complete."""
        source, in_flight = self._checkpoint.source, min(self._threads, MAX_SHARDS_IN_FLIGHT)
        with ThreadPoolExecutor(self._threads) as blocks, ThreadPoolExecutor(in_flight) as writers:
            producers: dict[str, Producer] = {
                name: functools.partial(shard_chunks, tensors, self._profile, converter, blocks, self._advance)
                for name, tensors in self._shards.items()
            }
            producers |= {name: functools.partial(map, source.read, [name]) for name in self._checkpoint.side_files}
            if len(self._shards) > 1:
                producers[INDEX] = lambda: [plan.index(self._shards, self._profile)]
            try:
                files = list(writers.map(self._write_file, producers, producers.values()))
            except KeyboardInterrupt:
                self._interrupted = True
                raise
        return [*files, self._write_file(CONFIG, lambda: [plan.config(self._checkpoint, self._profile)])]

    def _finished(self, name: str) -> File | None:
        file = self._journal.finished(name)
        is_stored = file and name in self._stored and self._stored[name].size == file.size_bytes
        return file if is_stored or self._journal.path(name).exists() else None

    def _write_file(self, name: str, produce: Producer) -> File:
        if self._failed:  # shards in flight still finish, so that a retry has less to do
            raise Aborted("an earlier file failed")
        try:
            file = self._finished(name) or self._journal.write(name, self._checked(produce))
            if (path := self._journal.path(name)).exists():
                self._store.upload(name, path, file.sha256)
                self._journal.mark_stored(name)
        except BaseException:
            self._failed = True
            raise
        return file

    def _checked(self, produce: Producer) -> Iterable[Any]:
        for chunk in produce():
            if self._interrupted:
                raise Aborted("interrupted")
            yield chunk
        self._checkpoint.source.check_unchanged()  # before the journal marks the file as finished

    def _advance(self, size: int) -> None:
        with self._progress_lock:
            self._done += size
            self._report("quantizing" if self._profile.scheme else "copying", self._done, self._checkpoint.size)

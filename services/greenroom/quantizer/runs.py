"""Deduplicates quantizations: calls for the same weights and profile share one run, and reuse a stored result."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import sqlalchemy as sa
from google.protobuf import json_format

from greenroom.core.aio.tasks import cancel_and_wait
from greenroom.core.db.database import Database
from greenroom.core.errors import BadInput, NotFound, WrongState, raise_faults
from greenroom.core.io import disk
from greenroom.core.names import fingerprint
from greenroom.core.progress import Report
from greenroom.formats.checkpoint import Checkpoint, files_hash, with_merge_version
from greenroom.formats.profiles import canonical, name_faults
from greenroom.kube.launching import launcher
from greenroom.quantizer import plan
from greenroom.quantizer.tables import contents, quantizations
from greenroom.rpc.progress import Operation
from greenroom.rpc.server import Host
from greenroom.rpc.status import translating_rpc_errors
from greenroom.stores.artifacts import digest_of, draft_prefix
from greenroom.stores.open_source import open_source
from greenroom.stores.open_store import open_store
from greenroom.stores.source import short_name
from greenroom.v1.quantizer_pb2 import Quantization, QuantizeRequest, QuantizeResponse
from greenroom.v1.resources_pb2 import Progress
from greenroom.v1.storage_pb2 import HoldArtifactRequest
from greenroom.workers.budget import Budget


class QuantizationRuns:
    def __init__(self, host: Host, database: Database, budget: Budget) -> None:
        self._settings, self._peers, self._database, self._budget = host.settings, host.peers, database, budget
        self._store = open_store(host.settings.store_uri, host.settings)
        self._running: dict[str, Operation[Quantization]] = {}
        self._locks = host.locks("quantizations")
        self._bytes = host.telemetry.meter.create_counter("greenroom.quantizer.bytes", "By", "Bytes of weights")

    async def quantize(self, request: QuantizeRequest) -> AsyncIterator[QuantizeResponse]:
        yield QuantizeResponse(progress=Progress(activity="hashing the weights"))
        raise_faults(name_faults(request.profile))
        content = await self._content_hash(request)
        key = plan.work_key(content, canonical(request.profile), request.calibration, self._settings)
        while True:
            while (run := self._running.get(key)) and run.abandoned and not run.task.done():
                await asyncio.wait([run.task])
            joined = run is not None and not run.task.done()
            if run is None or not joined:
                run = self._running[key] = Operation(lambda report: self._run(key, request, report))
            async with contextlib.aclosing(run.follow()) as updates:
                async for progress in updates:
                    yield QuantizeResponse(progress=progress)
            # Another caller's run may have failed because of that caller's copy or token, so try again with ours.
            if not (joined and run.task.exception()):
                break
        response = QuantizeResponse(result=run.task.result())
        response.result.cached |= joined
        yield response

    async def close(self) -> None:
        await cancel_and_wait(*(run.task for run in self._running.values()))

    async def _content_hash(self, request: QuantizeRequest) -> str:
        source_key = {"source": request.source, "revision": request.revision}

        def read() -> Checkpoint:
            source = open_source(request.source, request.revision, self._settings, request.hub_token)
            return plan.validate(source, request.profile)[0]

        async with self._locks[fingerprint(source_key)]:
            query = sa.select(contents.c.content).filter_by(**source_key)
            if not (files := await self._database.read(lambda connection: connection.scalar(query))):
                files = await asyncio.to_thread(lambda: files_hash(read()))
                await self._database.write(lambda c: c.execute(contents.insert().values(content=files, **source_key)))
        if "+" in request.revision:  # the revisions of an adapter and its base
            with contextlib.suppress(BadInput, WrongState):  # a resubmission works without its source
                return with_merge_version(files, await asyncio.to_thread(read))
        return str(files)

    async def _run(self, key: str, request: QuantizeRequest, report: Report) -> Quantization:
        try:
            async with self._locks[key]:  # another replica may be running it
                return await self._cached_result(key, request) or await self._run_worker(key, request, report)
        finally:
            del self._running[key]

    async def _cached_result(self, key: str, request: QuantizeRequest) -> Quantization | None:
        query = sa.select(quantizations.c.result).filter_by(key=key)
        result: Quantization | None = await self._database.read(lambda connection: connection.scalar(query))
        if result is None:
            return None
        result.cached = True
        if request.HasField("max_kl") and result.receipt.kl > request.max_kl:
            return result
        # Check the draft first: it is removed only after the artifact exists.
        draft_files = await asyncio.to_thread(self._store.list, draft_prefix(key))
        if all(file.path in draft_files for file in result.draft.files):
            return result
        with contextlib.suppress(NotFound), translating_rpc_errors():
            digest = digest_of(result.draft.files)
            await self._peers.storage.HoldArtifact(HoldArtifactRequest(digest=digest, holder=request.holder))
            return result
        return None

    async def _run_worker(self, key: str, request: QuantizeRequest, report: Report) -> Quantization:
        job = {"request": json_format.MessageToDict(request), "key": key}
        purpose = f"quantizing {short_name(request.source)}"
        async with (
            self._budget.lease(purpose, report, memory_bytes=request.memory_bytes, exclusive=True) as lease,
            launcher(self._settings)("quantizer", job, lease.device, self._settings) as worker,
        ):
            report(f"starting on {lease.device.name}", 0, 0)
            result = json_format.ParseDict(await worker.result(report), Quantization())

        def save(connection: sa.Connection) -> None:
            connection.execute(quantizations.delete().filter_by(key=key))
            connection.execute(quantizations.insert().values(key=key, result=result))

        await self._database.write(save)
        disk.remove(self._settings.home / "scratch" / key)
        self._bytes.add(result.receipt.bytes_in, {"direction": "in"})
        self._bytes.add(result.receipt.bytes_out, {"direction": "out"})
        return result

"""Traces stored in PostgreSQL, so that any gateway can show a trace that many machines wrote."""

import contextlib
import time
from collections.abc import Iterable, Sequence

import sqlalchemy as sa
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from sqlalchemy.dialects.postgresql import insert

from greenroom.core.cluster.tables import spans, traces
from greenroom.core.db.postgres import Postgres
from greenroom.core.errors import Unavailable
from greenroom.core.settings import Settings
from greenroom.core.telemetry.traces import MAX_TRACE_BYTES, Traces, as_message
from greenroom.v1.submission_pb2 import Span

KEPT_SECONDS = 30 * 24 * 3600
BATCH_MILLISECONDS = 250


class SharedTraces(BatchSpanProcessor, Traces):
    """Spans are written in batches once they have ended, so one whose process died is missing."""

    def __init__(self, settings: Settings) -> None:
        self._database = Postgres(settings.database, "traces")
        super().__init__(_Exporter(self._database), schedule_delay_millis=BATCH_MILLISECONDS)

    def keep(self, trace_id: str) -> None:
        def write(connection: sa.Connection) -> None:
            connection.execute(traces.delete().where(traces.c.keep_time < time.time() - KEPT_SECONDS))
            new = insert(traces).values(trace_id=trace_id, keep_time=time.time(), size_bytes=0)
            connection.execute(new.on_conflict_do_update(index_elements=["trace_id"], set_={"keep_time": time.time()}))

        with contextlib.suppress(Unavailable):  # it must not fail the work being traced
            self._database.transact(write, writes=True)

    def read(self, trace_id: str) -> list[Span]:
        self.force_flush()
        query = sa.select(spans.c.document).filter_by(trace_id=trace_id)
        found = self._database.transact(lambda connection: connection.scalars(query).all(), writes=False)
        return sorted(map(Span.FromString, found), key=lambda span: span.start_time.ToNanoseconds())

    def add(self, messages: Iterable[Span]) -> None:
        _store(self._database, [*messages])


class _Exporter(SpanExporter):
    def __init__(self, database: Postgres) -> None:
        self._database = database

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        with contextlib.suppress(Unavailable):
            _store(self._database, [*map(as_message, spans)])
            return SpanExportResult.SUCCESS
        return SpanExportResult.FAILURE

    def shutdown(self) -> None:
        self._database.engine.dispose()


def _store(database: Postgres, messages: list[Span]) -> None:
    def write(connection: sa.Connection) -> None:
        for trace_id in kept:
            of_trace = [span for span in messages if span.trace_id == trace_id]
            rows = [{"trace_id": trace_id, "span_id": s.span_id, "document": s.SerializeToString()} for s in of_trace]
            size = traces.c.size_bytes + sum(span.ByteSize() for span in of_trace)
            if connection.execute(traces.update().filter_by(trace_id=trace_id).values(size_bytes=size)).rowcount:
                connection.execute(insert(spans).on_conflict_do_nothing(), rows)

    wanted = traces.c.trace_id.in_({span.trace_id for span in messages}), traces.c.size_bytes < MAX_TRACE_BYTES
    if kept := database.transact(lambda c: c.scalars(sa.select(traces.c.trace_id).where(*wanted)).all(), writes=False):
        database.transact(write, writes=True)

"""Sets up OpenTelemetry and logging for one service. Services that share a process each have their own."""

import contextlib
import logging
import os
from collections.abc import Sequence
from contextvars import ContextVar
from importlib.metadata import entry_points
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from greenroom.core import VERSION
from greenroom.core.redaction import redact
from greenroom.core.settings import Settings
from greenroom.core.telemetry.traces import LocalTraces, Traces

DURATION_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)  # histograms' buckets
_pinned: ContextVar[tuple[int, int] | None] = ContextVar("pinned", default=None)


class Telemetry:
    """A service's tracer and meter, and the store of traces that `greenroom trace` reads."""

    def __init__(self, service: str, settings: Settings) -> None:
        resource = Resource.create(
            {"service.name": service, "service.namespace": "greenroom", "service.version": VERSION}
        )
        self.traces = _traces(settings)
        self.tracer_provider = TracerProvider(resource=resource, id_generator=_Ids(), shutdown_on_exit=False)
        self.tracer_provider.add_span_processor(self.traces)
        if exporter := _otlp_exporter("traces"):
            self.tracer_provider.add_span_processor(BatchSpanProcessor(RedactingExporter(exporter)))
        exporter = _otlp_exporter("metrics")
        readers: list[MetricReader] = [PeriodicExportingMetricReader(exporter)] if exporter else []
        if settings.metrics_port:
            from greenroom.core.telemetry import metrics

            readers.append(metrics.reader())
        self._meter_provider = MeterProvider(readers, resource, shutdown_on_exit=False)
        self.tracer = self.tracer_provider.get_tracer("greenroom")
        self.meter = self._meter_provider.get_meter("greenroom")

    def end_root(self, name: str, trace_id: str, span_id: str, start_ns: int, error: str | None) -> None:
        """Records a root span from its stored ids and start time, since it may outlive the process that began it."""
        pin = _pinned.set((int(trace_id, 16), int(span_id, 16)))
        span = self.tracer.start_span(name, Context(), start_time=start_ns)
        _pinned.reset(pin)
        if error:
            span.set_status(trace.StatusCode.ERROR, error)
        span.end()

    def shutdown(self) -> None:
        self.tracer_provider.shutdown()
        self._meter_provider.shutdown()


def serve_metrics(settings: Settings) -> contextlib.AbstractContextManager[None]:
    if not settings.metrics_port:
        return contextlib.nullcontext()
    from greenroom.core.telemetry import metrics

    return metrics.exposed(settings)


def _traces(settings: Settings) -> Traces:
    if not settings.database:
        return LocalTraces(settings.home)
    from greenroom.core.telemetry.shared_traces import SharedTraces

    return SharedTraces(settings)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


class RedactingExporter(SpanExporter):
    """Redacts secrets from exported spans: a failed span quotes its exception, which may quote a key."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return self._exporter.export(
            [span if span.status.is_ok and not span.events else _clean(span) for span in spans]
        )

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _clean(span: ReadableSpan) -> ReadableSpan:
    kept = ["name", "context", "parent", "resource", "attributes", "kind", "instrumentation_scope"]
    kept += ["start_time", "end_time"]
    events = [
        Event(event.name, {key: redact(str(value)) for key, value in (event.attributes or {}).items()}, event.timestamp)
        for event in span.events
    ]
    status = trace.Status(span.status.status_code, span.status.description and redact(span.status.description))
    return ReadableSpan(**{name: getattr(span, name) for name in kept}, events=events, status=status)


class _Ids(RandomIdGenerator):
    """Random ids, except while `Telemetry.end_root` has pinned stored ones."""

    def generate_trace_id(self) -> int:
        return ids[0] if (ids := _pinned.get()) else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return ids[1] if (ids := _pinned.get()) else super().generate_span_id()


def span_context(trace_id: str, span_id: str) -> Context:
    """A context in which new spans are children of a stored span."""
    sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
    parent = trace.SpanContext(int(trace_id, 16), int(span_id, 16), is_remote=True, trace_flags=sampled)
    return trace.set_span_in_context(trace.NonRecordingSpan(parent), Context())


def _otlp_exporter(signal: str) -> Any:
    """The OTLP exporter that the standard OTEL_* variables ask for, if any."""

    def variable(name: str) -> str | None:
        return os.getenv(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}") or os.getenv(f"OTEL_EXPORTER_OTLP_{name}")

    if os.getenv(f"OTEL_{signal.upper()}_EXPORTER", "otlp" if variable("ENDPOINT") else "none") != "otlp":
        return None
    name = "otlp_proto_http" if variable("PROTOCOL") == "http/protobuf" else "otlp_proto_grpc"
    return entry_points(group=f"opentelemetry_{signal}_exporter")[name].load()()


def log_to(handler: logging.Handler) -> None:
    """Sends this process's log to `handler`, each line with the id of the trace it was written in."""

    def add_trace_id(record: logging.LogRecord) -> bool:
        span = trace.get_current_span().get_span_context()
        record.trace_id = f"{span.trace_id:032x}" if span.is_valid else "-"
        return True

    handler.addFilter(add_trace_id)
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(name)s trace=%(trace_id)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("greenroom").setLevel(logging.INFO)

"""Traces stored in the home folder, so that `greenroom trace` needs no collector."""

import abc
import contextlib
import os
from pathlib import Path

from google.protobuf import json_format
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from greenroom.core.io import disk
from greenroom.core.redaction import redact
from greenroom.core.units import MIB
from greenroom.v1.submission_pb2 import Span

MAX_TRACE_BYTES = MIB
MAX_FOLDER_BYTES = 64 * MIB


class Traces(SpanProcessor, abc.ABC):
    """A store for the traces of submissions and jobs."""

    @abc.abstractmethod
    def keep(self, trace_id: str) -> None:
        """Stores this trace's spans from now on. Spans of other traces, such as a chat's, are only exported."""

    @abc.abstractmethod
    def read(self, trace_id: str) -> list[Span]:
        """A trace's spans, ordered by start time."""


class LocalTraces(Traces):
    """A JSON Lines file for each trace, to which every process appends.

    A span is written when it starts and again when it ends, so one whose process died is still there.
    """

    def __init__(self, home: Path) -> None:
        self._folder = home / "traces"

    def keep(self, trace_id: str) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._file(trace_id).touch()
        disk.trim(self._folder, MAX_FOLDER_BYTES)

    def read(self, trace_id: str) -> list[Span]:
        spans = {}
        with contextlib.suppress(FileNotFoundError):
            for line in self._file(trace_id).read_text().splitlines():
                with contextlib.suppress(json_format.ParseError):  # being written, or cut off by a crash
                    span = json_format.Parse(line, Span())
                    spans[span.span_id] = span
        return sorted(spans.values(), key=lambda span: span.start_time.ToNanoseconds())

    def ids(self) -> list[str]:
        return [path.stem for path in self._folder.glob("*.jsonl")]

    def on_start(self, span: ReadableSpan, parent_context: Context | None = None) -> None:
        self.on_end(span)

    def on_end(self, span: ReadableSpan) -> None:
        message = as_message(span)
        # No O_CREAT: a trace without a file is not kept. Nor does a full disk fail the work being traced.
        with (
            contextlib.suppress(OSError),
            os.fdopen(os.open(self._file(message.trace_id), os.O_WRONLY | os.O_APPEND), "ab") as file,
        ):
            if file.tell() < MAX_TRACE_BYTES:
                file.write(json_format.MessageToJson(message, indent=None).encode() + b"\n")

    def _file(self, trace_id: str) -> Path:
        return self._folder / f"{trace_id}.jsonl"


def as_message(span: ReadableSpan) -> Span:
    assert span.context and span.start_time
    message = Span(
        name=span.name.removeprefix("/greenroom.v1."),
        service=str(span.resource.attributes["service.name"]),
        trace_id=f"{span.context.trace_id:032x}",
        span_id=f"{span.context.span_id:016x}",
        parent_span_id=f"{span.parent.span_id:016x}" if span.parent else None,
        seconds=(span.end_time - span.start_time) / 1e9 if span.end_time else None,
        error=None if span.status.is_ok else redact(span.status.description or "failed")[:500],
    )
    message.start_time.FromNanoseconds(span.start_time)
    return message

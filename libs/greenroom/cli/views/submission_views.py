"""Records as a person reads them."""

import json
from collections.abc import Iterable
from datetime import UTC

from google.protobuf import json_format
from google.protobuf.timestamp_pb2 import Timestamp
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from greenroom.cli.output import harmless
from greenroom.cli.views.latency_curve import throughput
from greenroom.core.formatting import byte_size, safety_of, summary_of
from greenroom.core.io.proto_json import to_document, word
from greenroom.v1.gateway_pb2 import Mesh
from greenroom.v1.loops_pb2 import FailingLoop
from greenroom.v1.storage_pb2 import Garbage
from greenroom.v1.submission_pb2 import Event, Rating, Submission

COLOURS = {
    **dict.fromkeys(("deployed", "done", "serving", "ready"), "green"),
    **dict.fromkeys(("pending", "queued", "running", "starting", "paused", "warning"), "yellow"),
    **dict.fromkeys(("failed", "parked", "unreachable", "error"), "red"),
}


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    """A missing value is a dash, and a status has its colour."""
    columns = [Column(heading, overflow="fold") for heading in headings]
    shown = Table(*columns, box=None, pad_edge=False, header_style="dim", show_header=any(c.header for c in columns))
    for row in rows:
        shown.add_row(*(Text("-" if cell is None else harmless(str(cell)), COLOURS.get(str(cell), "")) for cell in row))
    return shown


def local_time(time: Timestamp, form: str) -> str:
    return time.ToDatetime(UTC).astimezone().strftime(form)


def event(line: Event, staged: bool = True) -> Text:
    start = f"{line.number:>3} {local_time(line.time, '%H:%M:%S')} "
    return Text.assemble(
        (start, "dim"),
        (f"{harmless(line.stage):<15} " if staged else "", "bold"),
        (harmless(line.message), COLOURS.get(line.level, "")),
    )


def submission(record: Submission) -> RenderableType:
    params = {key: value for key, value in to_document(record.generation_params).items() if value is not None}
    variables = json.dumps(json_format.MessageToDict(record.chat_template_kwargs), ensure_ascii=False)
    check, receipt, safety = record.stress_check, record.receipt, record.family_friendly
    percentiles = ", ".join(f"p{p} {check.percentiles.get(p, 0):.2f} s" for p in ("50", "90", "99"))
    is_profiled = any(stage.name == "profile" and stage.status == stage.STATUS_DONE for stage in record.stages)
    facts = {
        "submission": record.submission_id,
        "status": word(record, "status"),
        "name": record.display_name != record.submission_id and record.display_name,
        "model": record.model_repo + (f" @ {record.model_revision[:12]}" if record.model_revision else ""),
        "architecture": record.model_size and f"{record.model_architecture}, {record.model_size} parameters",
        "profile": summary_of(receipt) if receipt.bytes_in else record.profile,
        "sampling": ", ".join(f"{key} {json.dumps(value, ensure_ascii=False)}" for key, value in params.items()),
        "formatter": "templates" if record.HasField("formatter") else "the model's chat template",
        "template variables": len(record.chat_template_kwargs) and variables,
        "reward": record.reward_used + (" (the default)" if record.reward_model == "default" else ""),
        "engine": record.engine != "greenroom" and record.engine,
        "artifact": record.status != record.STATUS_TORNDOWN and record.artifact.uri,
        "deployment": record.deployment and f"{record.deployment} on {record.device}",
        "stress check": check.seconds
        and f"{check.requests} requests, {check.failed} failed, mean {check.mean:.2f} s, {percentiles}",
        "members": ", ".join(record.members),
        "family friendly": safety.replies and safety_of(safety),
        "rating": "\n".join(map(_rating, record.ratings)),
        "teardown": record.HasField("teardown_time") and local_time(record.teardown_time, "after %Y-%m-%d %H:%M"),
        "throughput": is_profiled and throughput(record),
        "lineage": ", ".join(record.lineage),
        "error": record.error.message and f"{record.error.stage}: {record.error.message}",
        **{f"{stage.name} failed": stage.error for stage in record.stages},
    }
    facts |= dict.fromkeys(("sampling", "formatter") if record.members else (), "")
    stages = [
        (
            s.name,
            "cached" if s.cached else word(s, "status"),
            s.attempts,
            f"{s.seconds:.2f}" if s.HasField("seconds") else None,
        )
        for s in record.stages
    ]
    summary = table(("", ""), ((name, value) for name, value in facts.items() if value))
    summary.columns[0].style = "dim"
    return Group(summary, "", table(("stage", "status", "attempts", "seconds"), stages))


def _rating(own: Rating) -> str:
    points = f"{own.rating:.0f}" if own.HasField("rating") else "none"
    return f"{points} by {own.judge}; it won {own.num_wins} of {own.num_battles} battles outright"


def _brief_ratings(record: Submission) -> str:
    """By the first two sources. Of a judge's versions, only that which voted last."""
    brief: dict[str, str] = {}
    for own in (own for own in record.ratings if own.HasField("rating")):
        brief.setdefault(name := own.judge.partition(" (")[0], f"{own.rating:.0f} ({name})")
    return ", ".join([*brief.values()][:2])


def submissions(records: list[Submission]) -> RenderableType:
    if not records:
        return "no submissions yet; make one with `greenroom submit MODEL`"
    rows = (
        (
            record.submission_id,
            word(record, "status"),
            record.model_size or None,
            record.profile,
            f"{record.stress_check.mean:.2f} s" if record.stress_check.HasField("mean") else None,
            f"{record.family_friendly_score:.0%}" if record.HasField("family_friendly_score") else None,
            _brief_ratings(record) or None,
            f"{record.throughput_3p7s:g}/s" if record.HasField("throughput_3p7s") else None,
            local_time(record.create_time, "%Y-%m-%d %H:%M"),
            record.model_repo if record.display_name == record.submission_id else record.display_name,
        )
        for record in records
    )
    return table(
        ("submission", "status", "size", "profile", "latency", "safe", "rating", "throughput", "submitted", "model"),
        rows,
    )


def garbage(found: Garbage, dry_run: bool) -> RenderableType:
    if not found.items:
        return "there is nothing to free"
    rows = ((item.kind, item.name, byte_size(item.size_bytes) if item.size_bytes else None) for item in found.items)
    total = byte_size(sum(item.size_bytes for item in found.items))
    return Group(table(("kind", "name", "size"), rows), "", f"{'would free' if dry_run else 'freed'} {total}")


def failing(loop: FailingLoop) -> str:
    since = local_time(loop.start_time, "%Y-%m-%d %H:%M")
    times = "its last run" if loop.failures == 1 else f"{loop.failures:,} runs in a row"
    return f"{loop.name}, in the {loop.service}, has failed {times}, since {since}: {loop.error}"


def mesh(state: Mesh) -> RenderableType:
    tables: dict[tuple[str, ...], list[tuple[object, ...]]] = {
        ("service", "status", "replicas", "address"): [
            (s.name, s.status, s.replicas, s.address or None) for s in state.services
        ],
        ("device", "description", "memory"): [
            (d.name, d.description, byte_size(d.memory_bytes)) for d in state.devices
        ],
        ("deployment", "state", "pid", "restarts", "submissions", "reason"): [
            (d.template.deployment_id, word(d, "state"), d.pid or None, d.restarts, len(d.holders), d.reason or None)
            for d in state.deployments
        ],
        ("work", "memory", "device"): [
            (
                w.purpose,
                byte_size(w.memory_bytes) if w.memory_bytes else None,
                f"{w.device} of {w.machine}".removesuffix(" of ") if w.device else f"waiting for {w.waiting_for}",
            )
            for w in state.leases
        ],
    }
    addresses = f"gRPC at {state.grpc_address}, HTTP and the web app at {state.http_url}"
    title = f"Greenroom {state.version}, process {state.pid}: {addresses}"
    parts: list[RenderableType] = [title, *(Text(f"warning: {warning}", "yellow") for warning in state.warnings)]
    parts += [Text(harmless(f"error: {failing(loop)}"), "red") for loop in state.failing_loops]
    for headings, rows in tables.items():
        parts += ["", table(headings, rows)] if rows else []
    return Group(*parts)

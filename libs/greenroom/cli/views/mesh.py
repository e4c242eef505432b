"""Views for the operator: the mesh's status, `doctor`'s checks, garbage and tokens."""

from collections.abc import Iterable

from rich.console import Group, RenderableType

from greenroom.cli.views.layout import local_time, paragraphs, sparse_table, styled, table
from greenroom.core.formatting import byte_size
from greenroom.core.io.proto_json import enum_label
from greenroom.v1.access_pb2 import Token
from greenroom.v1.gateway_pb2 import Mesh
from greenroom.v1.loops_pb2 import FailingLoop
from greenroom.v1.storage_pb2 import Garbage


def status(mesh: Mesh) -> RenderableType:
    tables: dict[tuple[str, ...], list[tuple[object, ...]]] = {
        ("service", "status", "replicas", "address"): [
            (service.name, service.status, service.replicas, service.address or None) for service in mesh.services
        ],
        ("device", "description", "memory"): [(d.name, d.description, byte_size(d.memory_bytes)) for d in mesh.devices],
        ("deployment", "state", "pid", "restarts", "submissions", "reason"): [
            (
                d.template.deployment_id,
                enum_label(d, "state"),
                d.pid or None,
                d.restarts,
                len(d.holders),
                d.reason or None,
            )
            for d in mesh.deployments
        ],
        ("work", "memory", "device"): [
            (
                w.purpose,
                byte_size(w.memory_bytes) if w.memory_bytes else None,
                f"{w.device} of {w.machine}".removesuffix(" of ") if w.device else f"waiting for {w.waiting_for}",
            )
            for w in mesh.leases
        ],
    }
    heading = Group(
        f"Greenroom {mesh.version} is running as process {mesh.pid}",
        f"web app and HTTP at {mesh.http_url}, gRPC at {mesh.grpc_address}",
        *(styled(f"warning: {warning}", "yellow") for warning in mesh.warnings),
        *(styled(f"error: {failing_loop(loop)}", "red") for loop in mesh.failing_loops),
    )
    return paragraphs(heading, *(table(headings, rows) for headings, rows in tables.items() if rows))


def failing_loop(loop: FailingLoop) -> str:
    times = "its last run" if loop.failures == 1 else f"{loop.failures:,} runs in a row"
    return f"{loop.name}, in the {loop.service}, has failed {times}, since {local_time(loop.start_time)}: {loop.error}"


def checks(results: Iterable[tuple[str, str, str, str | None]]) -> RenderableType:
    rows = ((name, status, f"{detail}\nfix: {fix}" if fix else detail) for name, status, detail, fix in results)
    return table(("check", "status", "found"), rows)


def garbage(found: Garbage, dry_run: bool) -> RenderableType:
    if not found.items:
        return "there is nothing to free"
    rows = ((item.kind, item.name, byte_size(item.size_bytes) if item.size_bytes else None) for item in found.items)
    total = byte_size(sum(item.size_bytes for item in found.items))
    return paragraphs(table(("kind", "name", "size"), rows), f"{'would free' if dry_run else 'freed'} {total}")


def tokens(records: list[Token]) -> RenderableType:
    rows = [
        {
            "token": token.token_id,
            "user": token.user,
            "role": enum_label(token, "role"),
            "made": local_time(token.create_time),
        }
        | {"expires": local_time(token.expire_time) if token.HasField("expire_time") else "never"}
        for token in records
    ]
    return sparse_table(rows) or "no tokens yet"

"""Commands that run, stop and describe the mesh."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from greenroom.cli import output
from greenroom.cli.options import Changes, DryRun, SpecFile, connect, spec_document
from greenroom.cli.output import Json
from greenroom.core.errors import BadInput, refuse

if TYPE_CHECKING:
    from greenroom.core.settings import Settings

GrpcPort = Annotated[int | None, typer.Option("--grpc-port", "--port", metavar="N", help="A free one by default.")]
HttpPort = Annotated[int | None, typer.Option(metavar="N", help="The gateway's or predictor's; a free one by default.")]


def up(
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Leave it running in the background.")] = False,
    grpc_port: GrpcPort = None,
    http_port: HttpPort = None,
    json: Json = False,
) -> None:
    """Run the embedded mesh."""
    from greenroom.client import embedded
    from greenroom.core.settings import load_settings

    settings = load_settings(grpc_port=grpc_port, http_port=http_port)
    own = settings.model_copy(update={"address": "", "token": ""})
    if embedded.find(settings):
        output.note(
            "the mesh is already running" + (", on the ports it started with" if grpc_port or http_port else "")
        )
        _describe(own)
    elif detach:
        _describe(own)
    else:
        from greenroom.cli.admin import serving

        serving.run_mesh(settings, lambda _: _describe(own))


def down(json: Json = False) -> None:
    """Stop the embedded mesh and its workers. Deployed models come back with the next `up`."""
    from greenroom.client import embedded
    from greenroom.core.settings import Settings

    stopped = embedded.stop(Settings())  # only the home matters, so a broken config.toml is not read
    output.result({"stopped": stopped}, lambda: "stopped" if stopped else "the mesh was not running")


def status(json: Json = False) -> None:
    """Describe the services, devices and deployments. Starts nothing."""
    from greenroom.client import embedded
    from greenroom.core.settings import load_settings

    settings = load_settings()
    if settings.address or embedded.find(settings):
        _describe(settings)
    else:
        nothing: dict[str, object] = {
            "running": False,
            "grpc_address": None,
            "http_url": None,
            "pid": None,
            "services": [],
        }
        output.result(nothing, lambda: "the mesh is not running; `greenroom up` starts it")


def gc(dry_run: DryRun = False, json: Json = False) -> None:
    """Free disk: old downloads, scratch files and drafts, and retired submissions past their grace period."""
    from greenroom.cli.views import submission_views
    from greenroom.core.io.proto_json import to_document

    garbage = connect().collect_garbage(dry_run=dry_run)
    total = sum(item.size_bytes for item in garbage.items)
    output.result(
        {"dry_run": dry_run, "bytes": total, **to_document(garbage)}, lambda: submission_views.garbage(garbage, dry_run)
    )


def doctor(json: Json = False) -> None:
    """Check the device, the disk, the database, the store and the Hub, and say what to fix."""
    from greenroom.cli.admin.doctor import examine
    from greenroom.cli.views import submission_views
    from greenroom.core.settings import load_settings

    checks = examine(load_settings())
    is_sound = all(check.status != "failed" for check in checks)
    rows = [(c.name, c.status, c.detail + (f"\nfix: {c.fix}" if c.fix else "")) for c in checks]
    document = {"ok": is_sound, "checks": [check._asdict() for check in checks]}
    output.result(document, lambda: submission_views.table(("check", "status", "found"), rows))
    raise typer.Exit(0 if is_sound else 1)


def move(
    database: Annotated[
        str, typer.Option(metavar="URL", help="An empty PostgreSQL database. Its password can be in PGPASSWORD.")
    ],
    store: Annotated[str, typer.Option(metavar="URI", help="Such as s3://bucket/greenroom.")],
    json: Json = False,
) -> None:
    """Copy this home's records to PostgreSQL and its artifacts to S3, and verify both. The home stays as it is."""
    import dataclasses

    from greenroom.cli.admin import migrate
    from greenroom.cli.views import progress
    from greenroom.core.formatting import byte_size
    from greenroom.core.settings import load_settings

    with progress.bar() as report:
        moved = migrate.move(load_settings(), load_settings(database=database, store=store), report)
    counts = f"{sum(moved.rows.values()):,} rows, {moved.files:,} files ({byte_size(moved.bytes)})"
    advice = "set `database` and `store` to these, wherever the mesh runs next"
    output.result({"verified": True, **dataclasses.asdict(moved)}, lambda: f"copied and verified {counts}; {advice}")


def serve(
    name: Annotated[str, typer.Argument(help="A service that `status` lists, or predictor.")],
    grpc_port: GrpcPort = None,
    http_port: HttpPort = None,
    model: Annotated[str | None, typer.Option(help="For the predictor: a folder, or an artifact's digest.")] = None,
    model_name: Annotated[
        str | None, typer.Option(help="The predictor's name in HTTP; its folder's by default.")
    ] = None,
    file: SpecFile = None,
    changes: Changes = None,
    json: Json = False,
) -> None:
    """Run one service. A spec gives a predictor the settings of its HTTP routes."""
    from greenroom.cli.admin import serving
    from greenroom.core.settings import load_settings
    from greenroom.rpc.discovery import CONTROL_SERVICES

    settings, name = load_settings(grpc_port=grpc_port, http_port=http_port), name.replace("-", "_")

    def announce(address: str, url: str | None = None) -> None:
        document = {"service": name, "grpc_address": address} | ({"http_url": url} if url else {})
        output.result(document, lambda: f"{name} is serving at {f'{url} and at ' if url else ''}{address}")

    if name in CONTROL_SERVICES:
        serving.run_service(name, settings, announce)
    elif name != "predictor":
        raise BadInput(f"there is no service {name!r}; use one of {', '.join(CONTROL_SERVICES)}, predictor")
    elif model:
        from greenroom.client.specs import parse_spec
        from greenroom.prompts.spec import spec_faults

        spec, faults = parse_spec(spec_document(file, changes))
        refuse(faults + spec_faults(spec, settings))
        serving.run_predictor(model, model_name or Path(model).resolve().name, spec, settings, announce)
    else:
        raise BadInput("a predictor serves one model: give --model FOLDER, or --model sha256:DIGEST")


def _describe(settings: "Settings") -> None:
    from greenroom.cli.views import submission_views
    from greenroom.client import Client, to_document

    with Client(settings=settings) as client:
        mesh = client.status()
    output.result({"running": True, **to_document(mesh)}, lambda: submission_views.mesh(mesh))


PANEL = "Mesh"
COMMANDS = (up, down, status, gc, doctor, move, serve)

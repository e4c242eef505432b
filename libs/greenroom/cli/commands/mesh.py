"""Commands that run, stop and describe the mesh, which is Greenroom's services together."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from greenroom.cli import lookup, options, output, views
from greenroom.cli.options import Changes, DryRun, SpecFile
from greenroom.core.errors import BadInput, raise_faults
from greenroom.core.formatting import byte_size

if TYPE_CHECKING:
    from greenroom.core.settings import Settings

GrpcPort = Annotated[int | None, Option("--grpc-port", "--port", metavar="N", help="For gRPC; a free one by default.")]
HttpPort = Annotated[int | None, Option(metavar="N", help="For HTTP and the web app; a free one by default.")]


def up(
    detach: Annotated[bool, Option("--detach", "-d", help="Leave them running in the background.")] = False,
    grpc_port: GrpcPort = None,
    http_port: HttpPort = None,
) -> None:
    """Start Greenroom's services (the mesh) on this machine. Other commands do so when they need them."""
    from greenroom.client import embedded

    settings = lookup.settings(grpc_port=grpc_port, http_port=http_port)
    local = settings.model_copy(update={"address": "", "token": ""})
    if is_running := embedded.find(settings):
        output.note("Greenroom is already running" + (", on the ports it had" if grpc_port or http_port else ""))
    if is_running or detach:
        _describe(local)
    else:
        from greenroom.cli.admin import serving

        serving.run_mesh(settings, lambda _: _describe(local))


def down() -> None:
    """Stop the services and workers on this machine. Deployed models come back with the next start."""
    from greenroom.client import embedded
    from greenroom.core.settings import Settings

    stopped = embedded.stop(Settings())  # only the home matters, so a broken config.toml is not read
    output.result({"stopped": stopped}, lambda: "stopped" if stopped else "Greenroom was not running")


def status() -> None:
    """Show the web app's address, and the services, devices and deployments. Starts nothing."""
    from greenroom.client import embedded

    if (settings := lookup.settings()).address or embedded.find(settings):
        return _describe(settings)
    document = {"running": False, "grpc_address": None, "http_url": None, "pid": None}
    return output.result(document, lambda: "Greenroom is not running; `greenroom up` starts it", services=[])


def gc(dry_run: DryRun = False) -> None:
    """Free disk space: remove old downloads, temporary files, and retired submissions past their grace period."""
    garbage = lookup.connect().collect_garbage(dry_run=dry_run)
    total = sum(item.size_bytes for item in garbage.items)
    output.result(garbage, lambda: views.mesh.garbage(garbage, dry_run), dry_run=dry_run, bytes=total)


def doctor() -> None:
    """Check the device, the disk, the database, the model store and Hugging Face, and say what to fix."""
    from greenroom.cli.admin.doctor import run_checks

    checks = run_checks(lookup.settings())
    is_ok = all(check.status != "failed" for check in checks)
    output.result({"ok": is_ok, "checks": [check._asdict() for check in checks]}, lambda: views.mesh.checks(checks))
    raise typer.Exit(int(not is_ok))


def move(
    database: Annotated[
        str, Option(metavar="URL", help="An empty PostgreSQL database. Its password may be in PGPASSWORD.")
    ],
    store: Annotated[str, Option(metavar="URI", help="Such as s3://bucket/greenroom.")],
) -> None:
    """Copy this home's database to PostgreSQL and its stored models to S3, and verify both. The home is kept."""
    from greenroom.cli.admin import migrate

    with views.progress.bar() as report:
        moved = migrate.move(lookup.settings(), lookup.settings(database=database, store=store), report)
    counts = f"{sum(moved.rows.values()):,} rows, {moved.files:,} files ({byte_size(moved.bytes)})"
    advice = "set `database` and `store` to these, wherever Greenroom runs next"
    output.result({"verified": True, **dataclasses.asdict(moved)}, lambda: f"copied and verified {counts}; {advice}")


def serve(
    name: Annotated[str, Argument(help="A service that `status` lists, or `predictor` to serve one model.")],
    grpc_port: GrpcPort = None,
    http_port: HttpPort = None,
    model: Annotated[str | None, Option(metavar="M", help="The predictor's model: a folder, or sha256:DIGEST.")] = None,
    model_name: Annotated[str | None, Option(metavar="NAME", help="Its name in HTTP; the folder's by default.")] = None,
    file: SpecFile = None,
    changes: Changes = None,
) -> None:
    """Run one service by itself. For a predictor, --file and --set give the settings of its HTTP routes."""
    from greenroom.cli.admin import serving
    from greenroom.rpc.discovery import CONTROL_SERVICES

    settings, name = lookup.settings(grpc_port=grpc_port, http_port=http_port), name.replace("-", "_")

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

        spec, faults = parse_spec(options.read_spec(file, changes))
        raise_faults(faults + spec_faults(spec, settings))
        serving.run_predictor(model, model_name or Path(model).resolve().name, spec, settings, announce)
    else:
        raise BadInput("a predictor serves one model: give --model FOLDER, or --model sha256:DIGEST")


def _describe(settings: "Settings") -> None:
    from greenroom.client import Client

    with Client(settings=settings) as client:
        output.result(mesh := client.status(), lambda: views.mesh.status(mesh), running=True)

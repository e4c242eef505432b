"""Commands that run panels, and what the commands on an id do with a panel's."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from greenroom.cli import output
from greenroom.cli.options import Changes, Check, NoWait, connect, preflight_faults, spec_document
from greenroom.cli.output import Json
from greenroom.core.errors import NotFound, WrongState

if TYPE_CHECKING:
    from greenroom.client import Client
    from greenroom.v1.panel_pb2 import Panel

panel = typer.Typer(help="Several ways of training one model, round after round, side by side.", no_args_is_help=True)


@panel.command()
def run(
    file: Annotated[Path, typer.Argument(metavar="SPEC", help="In YAML or JSON.")],
    changes: Changes = None,
    no_wait: NoWait = False,
    check: Check = False,
    json: Json = False,
) -> None:
    """Run a panel. The same one again goes on, with any arms and rounds that are new."""
    from greenroom.cli.views import panel_views, progress
    from greenroom.core.io.proto_json import to_document
    from greenroom.v1.panel_pb2 import PanelSpec

    with preflight_faults():
        spec, client = spec_document(file, changes, PanelSpec), connect()
        with progress.bar() as report:
            found = client.run_panel(spec, folder=file.parent, wait=False, check=check, on_upload=report)
    if check:
        output.result(
            to_document(found) | {"status": None}, lambda: f"preflight found no faults: {panel_views.plan(found)}"
        )
    else:
        finish(client, found, follow=not no_wait)


@panel.command()
def submit(
    panel_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="A panel's id; the latest by default.")] = None,
    no_wait: NoWait = False,
    json: Json = False,
) -> None:
    """Submit the best round of each chain that is done, with the settings that it was sampled with."""
    from greenroom.cli.views import progress, submission_views
    from greenroom.core.io.proto_json import to_document

    client = connect()
    if not (found := client.panel(panel_id) if panel_id else next(client.panels(1), None)):
        raise NotFound("there are no panels yet; make one with `greenroom panel run SPEC`")
    if not (records := client.submit_panel(found.panel_id, wait=False)):
        raise WrongState(f"{found.panel_id} is {found.status}, and none of its chains is done")
    if not no_wait:
        records = [progress.follow(client, record.submission_id, 0) for record in records]
    output.result({"submissions": [*map(to_document, records)]}, lambda: submission_views.submissions(records))
    raise typer.Exit(int(any(record.status == record.STATUS_FAILED for record in records)))


def finish(client: "Client", found: "Panel", follow: bool) -> None:
    """Prints a panel's report, after its log and its live table if `follow`."""
    from greenroom.cli.views import progress

    if follow and found.status == "running":
        found = progress.follow_panel(client, found)
    show(found)
    raise typer.Exit(int(found.status in ("failed", "paused", "cancelled")))


def show(found: "Panel") -> None:
    from greenroom.cli.views import panel_views
    from greenroom.core.io.proto_json import to_document

    output.result(to_document(found), lambda: panel_views.panel(found))


PANEL = "Training"
GROUPS = {"panel": panel}

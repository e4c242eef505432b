"""Commands that run panels and submit their results."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from greenroom.cli import lookup, options, output, views
from greenroom.cli.handles import PanelHandle
from greenroom.cli.options import Check, NoWait
from greenroom.core.errors import NotFound, WrongState


def run(
    file: Annotated[Path, Argument(metavar="SPEC", help="The panel's settings, in YAML or JSON.")],
    changes: Annotated[list[str] | None, options.set_option("rounds=4")] = None,
    no_wait: NoWait = False,
    check: Check = False,
) -> None:
    """Train a model in rounds, in each of the ways that SPEC lists. Repeating it resumes, and adds what is new."""
    from greenroom.v1.panel_pb2 import PanelSpec

    with options.preflight_faults():
        spec, client = options.read_spec(file, changes, PanelSpec), lookup.connect()
        with views.progress.bar() as report:
            panel = client.run_panel(spec, folder=file.parent, wait=False, check=check, on_upload=report)
    if check:
        output.result(panel, lambda: f"preflight found no faults: {views.panels.plan(panel)}", status=None)
    else:
        PanelHandle(client, panel.panel_id).finish(panel, follow=not no_wait)


def submit(
    panel_id: Annotated[str | None, Argument(metavar="ID", help=f"A panel's id.{options.LATEST}")] = None,
    no_wait: NoWait = False,
) -> None:
    """Submit the best round of each way of training that has finished, with the panel's sampling settings."""
    client = lookup.connect()
    if not (panel := client.panel(panel_id) if panel_id else next(client.panels(1), None)):
        raise NotFound("there are no panels yet; make one with `greenroom panel run SPEC`")
    if not (records := client.submit_panel(panel.panel_id, wait=False)):
        raise WrongState(f"{panel.panel_id} is {panel.status}, and none of its chains is done")
    if not no_wait:
        records = [views.progress.follow_submission(client, record) for record in records]
    output.result({"submissions": records}, lambda: views.submissions.submissions(records))
    raise typer.Exit(int(any(record.status == record.STATUS_FAILED for record in records)))

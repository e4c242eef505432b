"""Panels, which train one model in several ways and compare the results."""

from collections.abc import Iterator
from pathlib import Path

from greenroom.client.api import submissions
from greenroom.client.calls import call, pages
from greenroom.client.connection import Connection, user_name
from greenroom.client.panel_specs import parse_panel_spec
from greenroom.client.specs import Document, raising_all
from greenroom.core.names import PanelName
from greenroom.core.progress import Report, ignore_progress
from greenroom.v1 import panel_pb2
from greenroom.v1.panel_pb2 import Panel, PanelSpec
from greenroom.v1.submission_pb2 import Spec, Submission


def run_panel(
    gateway: Connection,
    spec: PanelSpec | Document,
    *,
    folder: Path = Path(),
    wait: bool = True,
    check: bool = False,
    on_upload: Report = ignore_progress,
) -> Panel:
    """Runs a panel, which trains one model in several ways and compares the results.

    Repeating a panel resumes it, with any arms and rounds that are new. Paths in `spec` are relative to `folder`.
    """
    message, faults = parse_panel_spec(spec, folder)
    request = panel_pb2.CreatePanelRequest(spec=message, validate_only=check or bool(faults), developer_uid=user_name())
    with raising_all(faults):
        request.spec.model = gateway.model_source(message.model, request, on_upload)
        on_upload("checking the model and the judges", 0, 0)
        panel = call(gateway.stub.CreatePanel, request, gateway.hub_token())
    return wait_panel(gateway, panel.panel_id) if wait and not check else panel


def panel(gateway: Connection, panel_id: str) -> Panel:
    """Returns a panel's record, with the win rates of every finished round."""
    return call(gateway.stub.GetPanel, panel_pb2.GetPanelRequest(name=PanelName(panel_id)))


def panels(gateway: Connection, page_size: int = 0) -> Iterator[Panel]:
    """Yields all panels, the most recently requested first."""
    return pages(gateway.stub.ListPanels, panel_pb2.ListPanelsRequest(page_size=page_size), "panels")


def watch_panel(
    gateway: Connection, panel_id: str, after_event: int = 0, *, once: bool = False
) -> Iterator[panel_pb2.WatchPanelResponse]:
    """Like `watch`, while a panel runs. With `once`, it yields only what has happened so far."""
    request = panel_pb2.WatchPanelRequest(name=PanelName(panel_id), after_event=after_event, once=once)
    return gateway.follow(lambda request: gateway.stub.WatchPanel(request), request, panel_id)


def wait_panel(gateway: Connection, panel_id: str) -> Panel:
    """Returns a panel's record once it is no longer running."""
    for _ in watch_panel(gateway, panel_id):
        pass
    return panel(gateway, panel_id)


def retry_panel(gateway: Connection, panel_id: str, *, wait: bool = True) -> Panel:
    """Resumes a paused, failed or cancelled panel, on all of its devices."""
    request = panel_pb2.RetryPanelRequest(name=PanelName(panel_id))
    panel = call(gateway.stub.RetryPanel, request, gateway.hub_token())
    return wait_panel(gateway, panel_id) if wait else panel


def cancel_panel(gateway: Connection, panel_id: str) -> Panel:
    """Stops every chain of a panel. Finished work is kept."""
    return call(gateway.stub.CancelPanel, panel_pb2.CancelPanelRequest(name=PanelName(panel_id)))


def teardown_panel(gateway: Connection, panel_id: str) -> Panel:
    """Removes a stopped panel's files, unless others use them. The report stays."""
    return call(gateway.stub.TeardownPanel, panel_pb2.TeardownPanelRequest(name=PanelName(panel_id)))


def submit_panel(gateway: Connection, panel_id: str, *, wait: bool = True) -> list[Submission]:
    """Submits the best round of each finished chain, with the panel's sampling settings. It is safe to repeat."""
    found, records = panel(gateway, panel_id), []
    for chain in (chain for chain in found.chains if chain.status == "done"):
        spec = Spec(generation_params=found.generation_params, model_name=f"{chain.arm}-round-{chain.best_round}")
        spec.generation_params.ClearField("best_of")
        records.append(
            submissions.submit(gateway, chain.job_id, spec, wait=False, request_id=f"{chain.job_id}/{chain.best_round}")
        )
    return [submissions.wait_submission(gateway, record.submission_id) if wait else record for record in records]

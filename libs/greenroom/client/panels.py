"""The client's methods for panels."""

from collections.abc import Iterator
from pathlib import Path

from greenroom.client import models
from greenroom.client.calls import Document, pages
from greenroom.client.jobs import JobCalls
from greenroom.client.panel_specs import parse_panel_spec
from greenroom.core.errors import BadInput, refuse
from greenroom.core.names import panel_name
from greenroom.core.progress import Report, unreported
from greenroom.rpc.status import translated
from greenroom.v1 import panel_pb2 as pb


class PanelCalls(JobCalls):
    def run_panel(
        self,
        spec: pb.PanelSpec | Document,
        *,
        folder: Path = Path(),
        wait: bool = True,
        check: bool = False,
        on_upload: Report = unreported,
    ) -> pb.Panel:
        """Starts a panel, or has the same one from before go on. The spec's paths start from `folder`."""
        message, faults = parse_panel_spec(spec, folder)
        request = pb.CreatePanelRequest(spec=message, validate_only=check or bool(faults))
        request.developer_uid = models.developer()
        try:
            request.spec.model = self._reachable(message.model, request, on_upload)
            on_upload("checking the model and the judges", 0, 0)
            with translated():
                panel = self.stub.CreatePanel(request, metadata=self._credentials())
        except BadInput as error:
            refuse(faults + error.faults)
            raise
        refuse(faults)
        return self.wait_panel(panel.panel_id) if wait and not check else panel

    def panel(self, panel_id: str) -> pb.Panel:
        with translated():
            return self.stub.GetPanel(pb.GetPanelRequest(name=panel_name(panel_id)))

    def panels(self, page_size: int = 0) -> Iterator[pb.Panel]:
        """All panels, the one that was last asked for first."""
        return pages(self.stub.ListPanels, pb.ListPanelsRequest(page_size=page_size), "panels")

    def watch_panel(
        self, panel_id: str, after_event: int = 0, *, once: bool = False
    ) -> Iterator[pb.WatchPanelResponse]:
        """The record and new log lines while the panel runs, across a restart of the mesh."""
        request = pb.WatchPanelRequest(name=panel_name(panel_id), after_event=after_event, once=once)
        return self._follow(lambda asked: self.stub.WatchPanel(asked), request, panel_id)

    def wait_panel(self, panel_id: str) -> pb.Panel:
        for _ in self.watch_panel(panel_id):
            pass
        return self.panel(panel_id)

    def retry_panel(self, panel_id: str, *, wait: bool = True) -> pb.Panel:
        with translated():
            panel = self.stub.RetryPanel(pb.RetryPanelRequest(name=panel_name(panel_id)), metadata=self._credentials())
        return self.wait_panel(panel_id) if wait else panel

    def cancel_panel(self, panel_id: str) -> pb.Panel:
        with translated():
            return self.stub.CancelPanel(pb.CancelPanelRequest(name=panel_name(panel_id)))

    def teardown_panel(self, panel_id: str) -> pb.Panel:
        with translated():
            return self.stub.TeardownPanel(pb.TeardownPanelRequest(name=panel_name(panel_id)))

"""What the shell offers for an id. It must be quick and silent, so it never starts a mesh."""

import contextlib

from greenroom.core.errors import GreenroomError
from greenroom.core.names import SHORT_ID

SECONDS, MOST = 2, 200


def submission_ids(incomplete: str) -> list[str]:
    return _ids(incomplete, of_trainer=False)


def any_ids(incomplete: str) -> list[str]:
    return _ids(incomplete, of_trainer=True)


def _ids(start: str, of_trainer: bool) -> list[str]:
    from greenroom.client import Client, embedded
    from greenroom.core.settings import load_settings
    from greenroom.rpc.status import translated
    from greenroom.v1 import alias_pb2, gateway_pb2, job_pb2, panel_pb2

    found: list[str] = []
    with contextlib.suppress(GreenroomError), translated():
        if (settings := load_settings()).address or embedded.find(settings):
            stub = Client(settings=settings).stub
            page = stub.ListSubmissions(gateway_pb2.ListSubmissionsRequest(page_size=MOST), timeout=SECONDS)
            found += [record.submission_id for record in page.submissions]
            found += [own.alias_id for own in stub.ListAliases(alias_pb2.ListAliasesRequest(), timeout=SECONDS).aliases]
            if of_trainer:
                found += [
                    job.job_id[:SHORT_ID] for job in stub.ListJobs(job_pb2.ListJobsRequest(), timeout=SECONDS).jobs
                ]
                found += [
                    own.panel_id for own in stub.ListPanels(panel_pb2.ListPanelsRequest(), timeout=SECONDS).panels
                ]
    return [name for name in found if name.startswith(start)]

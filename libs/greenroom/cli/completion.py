"""Shell completion of ids. It must be quick and silent, so it never starts a mesh."""

import contextlib

from greenroom.cli import lookup
from greenroom.core.errors import GreenroomError
from greenroom.core.names import SHORT_ID

TIMEOUT = 2  # seconds


def submission_ids(incomplete: str) -> list[str]:
    return _ids(incomplete, of_any_kind=False)


def any_ids(incomplete: str) -> list[str]:
    return _ids(incomplete, of_any_kind=True)


def _ids(prefix: str, of_any_kind: bool) -> list[str]:
    from greenroom.client import embedded
    from greenroom.rpc.paging import MAX_PAGE
    from greenroom.rpc.status import translating_rpc_errors
    from greenroom.v1 import alias_pb2, evaluation_pb2, gateway_pb2, job_pb2, panel_pb2

    ids: list[str] = []
    with contextlib.suppress(GreenroomError), translating_rpc_errors():
        if (settings := lookup.settings()).address or embedded.find(settings):
            stub = lookup.connect().stub
            page = stub.ListSubmissions(gateway_pb2.ListSubmissionsRequest(page_size=MAX_PAGE), timeout=TIMEOUT)
            ids += [record.submission_id for record in page.submissions]
            ids += [item.alias_id for item in stub.ListAliases(alias_pb2.ListAliasesRequest(), timeout=TIMEOUT).aliases]
            if of_any_kind:
                listed = stub.ListEvaluations(evaluation_pb2.ListEvaluationsRequest(), timeout=TIMEOUT)
                ids += [record.eval_id for record in listed.evaluations]
                ids += [job.job_id[:SHORT_ID] for job in stub.ListJobs(job_pb2.ListJobsRequest(), timeout=TIMEOUT).jobs]
                ids += [
                    item.panel_id for item in stub.ListPanels(panel_pb2.ListPanelsRequest(), timeout=TIMEOUT).panels
                ]
    return [name for name in ids if name.startswith(prefix)]

"""Resolves a job's id to its result, for requests that name a job where they could name a model."""

from greenroom.core.errors import BadInput, Fault, NotFound
from greenroom.core.io.proto_json import enum_label
from greenroom.core.names import SHORT_ID, JobName
from greenroom.rpc.peers import Peers
from greenroom.rpc.status import translating_rpc_errors
from greenroom.v1.job_pb2 import GetJobRequest, Job


def output_of(job: Job, key: str = "model") -> str:
    """The digest of a job's result. If it has none, raises BadInput with a fault of the field `key`."""
    if job.status != Job.STATUS_DONE:
        status = enum_label(job, "status")
        raise BadInput.of(Fault(key, f"job {job.job_id[:SHORT_ID]} is {status}, so it has no result"))
    if not job.artifact.digest:
        raise BadInput.of(Fault(key, f"job {job.job_id[:SHORT_ID]} only measures a panel's base model; name a chain"))
    return job.artifact.digest


async def finished_job(peers: Peers, name: str, key: str) -> Job:
    """Fetches a job from the trainer. Raises BadInput for the field `key` unless the job has a result."""
    try:
        with translating_rpc_errors():
            job = await peers.trainer.GetJob(GetJobRequest(name=JobName(name), brief=True))
    except NotFound as error:
        raise BadInput.of(Fault(key, str(error))) from None
    output_of(job, key)
    return job

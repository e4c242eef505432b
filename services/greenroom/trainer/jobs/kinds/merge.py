"""A job that merges the weights of several models."""

from greenroom.trainer.jobs.kinds.base import JobKind
from greenroom.v1.job_pb2 import Job


class MergeJob(JobKind):
    name, stage, entry_point = "merge", "merge", "greenroom.trainer.merging.run:merge"
    uses_gpu = False  # it runs on the host, even if it was claimed for a GPU

    def update_request(self, job: Job, requested: Job) -> None:
        job.recipe.CopyFrom(requested.recipe)

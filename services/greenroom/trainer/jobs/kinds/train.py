"""A job that fine-tunes a model."""

from typing import ClassVar

from greenroom.trainer.jobs.kinds.base import JobKind
from greenroom.v1.job_pb2 import Job


class TrainJob(JobKind):
    name, stage, entry_point = "train", "train", "greenroom.trainer.training.run:train"
    # By default glibc keeps tensors of up to 32 MiB in its heap, where fragmentation wastes a sixth of it. These
    # settings mmap them instead, use huge pages to keep page faults few, and keep the heap's top between steps.
    environment: ClassVar = {
        "MALLOC_MMAP_THRESHOLD_": str(2**20),
        "MALLOC_TRIM_THRESHOLD_": str(2**28),
        "THP_MEM_ALLOC_ENABLE": "1",
    }

    def update_request(self, job: Job, requested: Job) -> None:
        job.spec.MergeFrom(requested.spec)

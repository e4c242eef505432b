"""The process that runs one attempt of a job. The worker agent launches it."""

import pkgutil

from greenroom.trainer.job_context import JobContext
from greenroom.trainer.jobs.kinds.registry import kind_of
from greenroom.workers import child


def work(process: child.Child) -> None:
    context = JobContext(process)
    pkgutil.resolve_name(kind_of(context.order).entry_point)(context)


if __name__ == "__main__":
    child.run("trainer", work)

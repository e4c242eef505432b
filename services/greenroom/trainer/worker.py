"""The process that runs one claim of a job."""

from greenroom.trainer.job_context import JobContext
from greenroom.workers import child


def work(process: child.Child) -> None:
    context = JobContext(process)
    if context.order.HasField("chain"):
        from greenroom.trainer.rounds.run import run_chain

        run_chain(context)
    elif context.order.job.HasField("spec"):
        from greenroom.trainer.training.run import train

        train(context)
    else:
        from greenroom.trainer.merging.run import merge

        merge(context)


if __name__ == "__main__":
    child.run("trainer", work)

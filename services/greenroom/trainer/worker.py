"""The process that runs one claim of a job."""

from greenroom.trainer.job_context import JobContext
from greenroom.workers import child


def work(process: child.Child) -> None:
    shift = JobContext(process)
    if shift.order.HasField("chain"):
        from greenroom.trainer.rounds.run import run_chain

        run_chain(shift)
    elif shift.order.job.HasField("spec"):
        from greenroom.trainer.training.run import train

        train(shift)
    else:
        from greenroom.trainer.merging.run import merge

        merge(shift)


if __name__ == "__main__":
    child.run("trainer", work)

import pytest

from greenroom.core.errors import Unavailable
from greenroom.v1.job_pb2 import Job
from greenroom.v1.trainer_pb2 import News
from tests.support.trainer import LONGEST_BACKOFF_SECONDS, MAX_ATTEMPTS, failure


def fail_transiently(trainer, worker, times, *before):
    for _ in range(times):
        trainer.clock.advance(LONGEST_BACKOFF_SECONDS)
        worker.report(worker.claim(), *before, failure("no network", is_passing=True))


def test_progress_shows_while_the_job_runs_and_is_not_logged(trainer, worker):
    job, claim = trainer.train(), worker.claim()
    worker.report(claim, News(progress={"activity": "training", "done": 3, "total": 9}))
    assert (trainer.get(job).progress.done, len(trainer.log(job))) == (3, 2)
    worker.report(claim, trainer.result())
    assert not trainer.get(job).HasField("progress")


def test_steps_that_are_taken_again_after_a_resume_are_logged_once(trainer, worker):
    job, steps = trainer.train(), [News(step={"step": step, "loss": 5 - step}) for step in range(4)]
    worker.report(worker.claim(), *steps[:3], News(stopped={}))
    worker.report(claim := worker.claim(), *steps[1:])
    assert [step.step for step in trainer.get(job).history] == [0, 1, 2, 3] and claim.order.first_step.loss == 5


def test_the_two_newest_checkpoints_are_kept(trainer, worker):
    job, claim = trainer.train(), worker.claim()
    worker.report(claim, *(trainer.checkpoint(steps) for steps in (10, 20, 30, 40)))
    kept = trainer.get(job).checkpoints
    assert [checkpoint.steps for checkpoint in kept] == [30, 40]
    assert trainer.storage.held() == {claim.order.examples, *(checkpoint.artifact.digest for checkpoint in kept)}


def test_a_job_gives_up_after_transient_failures_with_no_checkpoint_between(trainer, worker):
    job = trainer.train()
    fail_transiently(trainer, worker, MAX_ATTEMPTS - 1)
    fail_transiently(trainer, worker, 1, trainer.checkpoint(20))
    fail_transiently(trainer, worker, MAX_ATTEMPTS - 2)
    assert trainer.get(job).status == Job.STATUS_QUEUED
    fail_transiently(trainer, worker, 1)
    job = trainer.get(job)
    assert job.status == Job.STATUS_FAILED
    assert job.error.message == (
        "4 tries made no progress; in the last, no network. The checkpoint after 20 steps is kept"
    )


@pytest.mark.parametrize("stage", ["train", "merge"])
def test_a_permanent_failure_ends_the_job_at_once_and_names_its_stage(trainer, worker, stage):
    job = getattr(trainer, stage)()
    worker.report(worker.claim(), failure("a tensor holds NaN"))
    job = trainer.get(job)
    assert (job.status, job.error.stage, job.error.message) == (Job.STATUS_FAILED, stage, "a tensor holds NaN")


def test_a_result_that_storage_could_not_take_is_recorded_when_it_is_sent_again(trainer, worker):
    job, claim, result = trainer.train(), worker.claim(), trainer.result()
    trainer.storage.is_down = True
    with pytest.raises(Unavailable):
        worker.report(claim, result)
    trainer.storage.is_down = False
    worker.report(claim, result)
    assert trainer.get(job).status == Job.STATUS_DONE


def test_a_result_that_arrives_damaged_is_made_again(trainer, worker):
    job, result = trainer.train(), trainer.result()
    result.result.model.files[0].sha256 = "0" * 64
    worker.report(worker.claim(), result)
    assert trainer.log(job)[-1].startswith("queued: its files could not be stored")

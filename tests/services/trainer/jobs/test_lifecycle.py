import pytest

from greenroom.core.errors import Aborted, NotFound, WrongState
from greenroom.v1.job_pb2 import Job
from greenroom.v1.trainer_pb2 import News
from tests.support.trainer import failure


def test_a_new_job_is_queued_and_holds_its_examples(trainer, worker):
    job = trainer.train()
    assert job.status == Job.STATUS_QUEUED and [queued.job_id for queued in trainer.queue().jobs] == [job.job_id]
    assert trainer.log(job)[0].startswith("queued: sft with LoRA of rank 16")
    assert trainer.storage.held() == {worker.claim().order.examples}


def test_validating_stores_nothing(trainer):
    job = trainer.train(validate_only=True)
    with pytest.raises(NotFound, match="there is no job"):
        trainer.get(job)
    assert not trainer.storage.held()


def test_a_job_is_found_by_the_start_of_its_id(trainer):
    job = trainer.train()
    assert trainer.get(Job(name=f"jobs/{job.job_id[:8]}")).job_id == job.job_id
    for name in (f"jobs/{job.job_id[:7]}", "jobs/my-model_v1"):
        with pytest.raises(NotFound):
            trainer.get(Job(name=name))


def test_repeating_a_running_job_changes_nothing(trainer, worker):
    job = trainer.train()
    worker.claim()
    before = trainer.get(job), trainer.log(job)
    assert (trainer.train(), trainer.log(job)) == before


def test_repeating_a_finished_job_returns_its_result_and_lists_it_first(trainer, worker):
    first = trainer.train()
    worker.report(worker.claim(), trainer.result())
    second = trainer.train(seed=1)
    assert trainer.jobs() == [second.job_id, first.job_id]
    again = trainer.train()
    assert (again.status, again.attempts) == (Job.STATUS_DONE, 1) and again.output
    assert trainer.jobs() == [first.job_id, second.job_id]


def test_repeating_a_failed_job_keeps_its_checkpoint_and_takes_the_new_placement(trainer, worker):
    trainer.train()
    worker.report(worker.claim(), trainer.checkpoint(20), failure("out of memory"))
    again = trainer.train(micro_batch_tokens=32)
    assert (again.status, again.spec.micro_batch_tokens) == (Job.STATUS_QUEUED, 32) and not again.HasField("error")
    assert [checkpoint.steps for checkpoint in worker.claim().order.job.checkpoints] == [20]


def test_repeating_a_torn_down_job_starts_afresh_and_still_fences_its_old_worker(trainer, worker):
    job = trainer.train()
    worker.report(old := worker.claim(), News(step={"step": 3}))
    trainer.cancel(job)
    trainer.teardown(job)
    again = trainer.train()
    assert (again.attempts, again.HasField("last_step"), len(trainer.log(job))) == (0, False, 1)
    worker.claim()
    with pytest.raises(Aborted):
        worker.report(old, News(note="late"))


def test_cancelling_stops_the_worker_keeps_the_checkpoint_and_can_be_repeated(trainer, worker):
    job = trainer.train()
    worker.report(claim := worker.claim(), trainer.checkpoint(20))
    trainer.cancel(job)
    cancelled = trainer.cancel(job)
    assert cancelled.status == Job.STATUS_CANCELLED and trainer.log(job).count("cancelled: on request") == 1
    assert cancelled.checkpoints[0].artifact.digest in trainer.storage.held()
    with pytest.raises(Aborted, match="the job is cancelled"):
        worker.report(claim)
    assert worker.claim() is None


def test_a_retry_is_due_at_once_and_gets_all_its_attempts_again(trainer, worker):
    job = trainer.train()
    for _ in range(4):
        trainer.clock.advance(30)
        worker.report(worker.claim(), failure("no network", is_passing=True))
    assert not trainer.retry(job).HasField("error")
    worker.report(worker.claim(), failure("no network", is_passing=True))
    assert trainer.get(job).status == Job.STATUS_QUEUED


def test_a_request_in_the_wrong_state_names_the_right_ones(trainer, worker):
    job = trainer.train()
    with pytest.raises(WrongState, match="is queued; to be retried it must be failed or cancelled"):
        trainer.retry(job)
    with pytest.raises(WrongState, match="is queued; to be torn down it must be done or failed or cancelled"):
        trainer.teardown(job)
    worker.report(worker.claim(), trainer.result())
    with pytest.raises(WrongState, match="is done; to be cancelled it must be queued or running"):
        trainer.cancel(job)


def test_a_finished_job_holds_only_its_result_and_a_torn_down_one_nothing(trainer, worker):
    job = trainer.train()
    worker.report(worker.claim(), News(reference=trainer.draft()), trainer.checkpoint(20), trainer.result())
    done = trainer.get(job)
    assert trainer.storage.held() == {done.artifact.digest} and not done.checkpoints
    trainer.teardown(job)
    gone = trainer.teardown(job)
    assert (gone.status, gone.output, trainer.storage.held()) == (Job.STATUS_TORNDOWN, "", set())
    assert trainer.log(job).count("torndown: on request") == 1


def test_a_release_that_was_cut_short_is_finished_after_a_restart(trainer):
    trainer.cancel(job := trainer.train())
    trainer.storage.is_down = True
    assert trainer.teardown(job).status == Job.STATUS_TORNDOWN and trainer.storage.held()
    trainer.restart()
    trainer.storage.is_down = False
    trainer.run(trainer.servicer.lifecycle.finish_releases())
    assert not trainer.storage.held()


def test_the_hub_token_reaches_the_worker_and_is_never_stored(trainer, worker):
    trainer.train(hub_token="hf_secret")
    worker.report(claim := worker.claim(), News(stopped={}))
    trainer.restart()
    assert (claim.hub_token, worker.claim().hub_token) == ("hf_secret", "")

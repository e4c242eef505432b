import asyncio

import pytest

from greenroom.core.errors import Aborted
from greenroom.v1.job_pb2 import Job
from greenroom.v1.trainer_pb2 import News
from tests.support.trainer import LEASE_SECONDS, failure

GPUS = ("cuda:0", "cuda:1")


def id_of(claim):
    return claim.order.job.job_id


def test_jobs_are_claimed_in_the_order_that_they_were_last_asked_for(trainer):
    first, second, third = (trainer.train(seed=seed) for seed in range(3))
    trainer.cancel(first)
    trainer.retry(first)
    claimed = [id_of(trainer.worker(name).claim()) for name in "abc"]
    assert claimed == [second.job_id, third.job_id, first.job_id] and trainer.worker("d").claim() is None


def test_of_workers_that_ask_at_once_only_one_gets_the_job(trainer):
    async def race():
        return await asyncio.gather(*(trainer.servicer.ClaimJob(trainer.worker(n).request(), None) for n in "abc"))

    job = trainer.train()
    assert sum(claim.HasField("order") for claim in trainer.run(race())) == 1 == trainer.get(job).attempts


def test_a_job_takes_free_devices_with_enough_memory(trainer):
    trainer.train()
    assert trainer.worker("small", GPUS, memory_bytes=2**20).claim() is None
    assert trainer.worker("large", GPUS).claim(busy=["cuda:0"]).order.job.devices == ["cuda:1"]


def test_a_job_that_waits_for_several_devices_is_not_overtaken(trainer):
    wide, narrow = trainer.train(devices=2), trainer.train(seed=1)
    assert trainer.worker("pair", GPUS).claim(busy=["cuda:0"]) is None
    assert id_of(trainer.worker("single", GPUS[:1]).claim()) == narrow.job_id
    claim = trainer.worker("pair", GPUS).claim()
    assert (id_of(claim), claim.order.job.devices) == (wide.job_id, [*GPUS])


def test_the_first_claim_fixes_the_number_of_threads(trainer):
    trainer.train()
    first = trainer.worker("first", threads=3)
    first.report(first.claim(), News(stopped={}))
    assert trainer.worker("second", threads=8).claim().order.job.threads == 3


def test_the_queue_lists_the_workers_that_asked_lately(trainer):
    trainer.worker("gone").claim()
    trainer.clock.advance(7)
    trainer.worker("here").claim()
    assert [worker.name for worker in trainer.queue().workers] == ["here"]


def test_reports_renew_the_lease_and_count_the_time(trainer, worker):
    job, claim = trainer.train(), worker.claim()
    for _ in range(3):
        trainer.clock.advance(LEASE_SECONDS - 1)
        trainer.expire_leases()
        worker.report(claim)
    job = trainer.get(job)
    assert (job.status, job.seconds) == (Job.STATUS_RUNNING, pytest.approx(3 * (LEASE_SECONDS - 1)))


def test_a_silent_worker_loses_its_job_and_can_change_nothing_afterwards(trainer):
    job, silent = trainer.train(), trainer.worker("silent")
    old = silent.claim()
    trainer.clock.advance(LEASE_SECONDS + 1)
    trainer.expire_leases()
    assert trainer.log(job)[-1] == "queued: silent was silent for 30 s"
    with pytest.raises(Aborted, match="the job is queued"):
        silent.report(old)
    trainer.clock.advance(1)
    trainer.worker("next").claim()
    before = trainer.get(job), trainer.storage.held()
    with pytest.raises(Aborted, match="has gone to next"):
        silent.report(old, News(step={"step": 1}), trainer.result())
    assert (trainer.get(job), trainer.storage.held()) == before


def test_a_database_outage_expires_nobody_until_a_whole_lease_has_passed_since(trainer, worker):
    job = trainer.train()
    worker.claim()
    trainer.clock.advance(10 * LEASE_SECONDS)
    trainer.outage_time = trainer.clock()
    trainer.clock.advance(LEASE_SECONDS - 1)
    trainer.expire_leases()
    assert trainer.get(job).status == Job.STATUS_RUNNING
    trainer.clock.advance(2)
    trainer.expire_leases()
    assert trainer.get(job).status == Job.STATUS_QUEUED


def test_a_worker_that_no_longer_lists_its_job_gives_it_up_at_once(trainer, worker):
    job = trainer.train()
    worker.claim()
    worker.claim(running=[job.job_id])
    assert trainer.get(job).status == Job.STATUS_RUNNING
    worker.claim()
    assert trainer.log(job)[-1] == "queued: one has restarted"


def test_a_repeated_report_records_only_what_is_new(trainer, worker):
    job, claim = trainer.train(), worker.claim()
    updates = [News(note="first"), trainer.checkpoint(20), News(note="second"), trainer.result()]
    for count in (2, 2, 4, 4):
        worker.report(claim, *updates[:count], sent_before=0)
    assert [line.split()[0] for line in trainer.log(job)[2:]] == ["first", "checkpoint", "second", "done:"]


def test_each_failure_doubles_the_wait(trainer, worker):
    trainer.train()
    claim = worker.claim()
    for seconds in (1, 2, 4):
        worker.report(claim, failure("no network", is_passing=True))
        trainer.clock.advance(seconds - 0.25)
        assert worker.claim() is None
        trainer.clock.advance(0.5)
        claim = worker.claim()
        assert claim


def test_a_worker_that_leaves_hands_its_job_on_with_no_wait_and_no_limit(trainer, worker):
    job = trainer.train()
    for _ in range(5):
        worker.report(worker.claim(), News(stopped={}))
    assert trainer.log(job).count("queued: one has left") == 5

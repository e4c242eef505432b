"""How much the queue reads and writes, and that older records still open."""

import asyncio
import json

import pytest
import sqlalchemy as sa
from google.protobuf import json_format

from greenroom.core.db import records
from greenroom.trainer.jobs import leases
from greenroom.v1.job_pb2 import Job, ListJobsRequest
from greenroom.v1.trainer_pb2 import News


def execute(trainer, statement, **values):
    def run(connection):
        result = connection.execute(sa.text(statement), values)
        return result.all() if result.returns_rows else None

    return trainer.database.transact(run, True)


def progress(done):
    return News(progress={"activity": "merging", "done": done, "total": 9})


@pytest.fixture
def parsed(monkeypatch):
    """The JSON documents that have been parsed."""
    documents, parse = [], json_format.Parse
    monkeypatch.setattr(json_format, "Parse", lambda text, message: documents.append(text) or parse(text, message))
    return documents


def test_polling_an_unchanged_queue_parses_no_json(trainer, worker, parsed):
    trainer.create_panel()
    trainer.train()
    worker.claim(busy=["cpu"])
    assert parsed
    parsed.clear()
    assert worker.claim(busy=["cpu"]) is None and not parsed


def test_a_poll_does_not_read_the_jobs_of_other_workers(trainer, worker, parsed):
    trainer.train()
    worker.report(worker.claim(), News(step={"step": 1}))
    parsed.clear()
    assert trainer.worker("idle").claim() is None and not parsed


def test_progress_and_lease_renewals_leave_the_document_alone(trainer, worker, parsed):
    job, claim = trainer.merge(), worker.claim()
    worker.report(claim)
    before = execute(trainer, "SELECT document FROM jobs")
    parsed.clear()
    for updates in ([progress(3)], [progress(0)], []):
        trainer.clock.advance(2)
        worker.report(claim, *updates)
    assert execute(trainer, "SELECT document FROM jobs") == before and not parsed

    trainer.restart()
    for seen in (trainer.get(job), trainer.queue().jobs[0], trainer.call("ListJobs", ListJobsRequest()).jobs[0]):
        assert (seen.progress, seen.seconds) == (progress(0).progress, pytest.approx(6))


def test_a_waiting_worker_is_woken_by_a_queued_job_and_not_by_progress(trainer, worker, monkeypatch):
    trainer.train()
    claim, waiting = worker.claim(), trainer.cancel(trainer.merge())
    monkeypatch.setattr(leases, "LONG_POLL_SECONDS", 60)
    monkeypatch.setattr(records, "POLL_SECONDS", 60)
    scans, scanned, scan = [], asyncio.Event(), trainer.servicer.leases._claim_oldest

    async def counted(*arguments):
        scans.append(None)
        found = await scan(*arguments)
        scanned.set()
        return found

    async def start_polling():
        task = asyncio.create_task(trainer.servicer.ClaimJob(trainer.worker("idle").request(), None))
        await scanned.wait()
        return task

    monkeypatch.setattr(trainer.servicer.leases, "_claim_oldest", counted)
    poll = trainer.run(start_polling())
    worker.report(claim, progress(1), News(step={"step": 1}))
    trainer.get(waiting)
    assert len(scans) == 1
    trainer.retry(waiting)
    assert trainer.run(asyncio.wait_for(poll, 30)).order.job.job_id == waiting.job_id


def test_jobs_that_were_stored_without_a_kind_resume_after_the_migration(trainer, worker):
    running = trainer.train()
    claim = worker.claim()
    trainer.merge()
    trainer.create_panel(arms=["ks"])
    for job_id, document in execute(trainer, "SELECT job_id, document FROM jobs"):
        older = json.dumps({key: value for key, value in json.loads(document).items() if key != "kind"})
        execute(trainer, "UPDATE jobs SET document = :older WHERE job_id = :job_id", older=older, job_id=job_id)
    for column in ("worker", "heartbeat"):
        execute(trainer, f"ALTER TABLE jobs DROP COLUMN {column}")
    execute(trainer, "UPDATE alembic_trainer SET version_num = '0003'")

    trainer.restart()
    worker.report(claim, progress(1))
    worker.report(claim, trainer.result())
    kinds = []
    while claim := worker.claim():
        kinds.append(claim.order.kind)
        worker.report(claim, News(round={"round": 1}), News(result={}))
    assert trainer.get(running).status == Job.STATUS_DONE and kinds == ["merge", "panel_base", "chain"]

"""Migrations of the tables that earlier releases wrote."""

import asyncio
import shutil
from pathlib import Path

import pytest
import sqlalchemy as sa
from google.protobuf import json_format

from greenroom import deployer, gateway, trainer
from greenroom.core.db.database import Database
from greenroom.core.errors import Exhausted
from greenroom.deployer.holds import Holds
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.trainer.jobs.repository import JobRepository
from greenroom.v1.deployer_pb2 import Template
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.trainer_pb2 import Order

DIGEST = f"sha256:{'a' * 64}"


def upgraded(package, last_revision, statements, settings, tmp_path):
    folder = Path(package.__file__).parent
    (old := tmp_path / folder.name / "migrations").mkdir(parents=True)
    for script in sorted(folder.glob("migrations/0*.py"))[:last_revision]:
        shutil.copy(script, old)
    Database(settings, old.parent).transact(lambda c: [c.execute(sa.text(sql), row) for sql, row in statements], True)
    return Database(settings, folder)


def test_submissions_keep_their_records_and_logs_and_count_against_quotas(database_settings, tmp_path):
    document = '{"submission": {"submissionId": "m_v1", "status": "STATUS_DEPLOYED", "developerUid": "ada"}, "run": 2}'
    statements = [
        ("INSERT INTO submissions VALUES (7, 'm_v1', 'm', 1, NULL, '', false, :document)", {"document": document}),
        ("INSERT INTO submission_events VALUES ('m_v1', 1, :line)", {"line": '{"number": 1, "message": "hello"}'}),
    ]
    submissions = SubmissionRepository(upgraded(gateway, 2, statements, database_settings, tmp_path), None)

    async def scenario():
        assert (await submissions.get("m_v1")).run == 2 and [
            line.message for line in await submissions.log("m_v1", 0)
        ] == ["hello"]
        assert [*(await submissions.index()).submissions] == ["m_v1"]
        with pytest.raises(Exhausted):
            await submissions.create(Case(submission={"developer_uid": "ada", "model_repo": "m"}), "", "", [], quota=1)

    asyncio.run(scenario())


def test_a_deployment_is_still_found_by_its_artifact(database_settings, tmp_path):
    template = f'{{"deploymentId": "m-v1-0", "artifactDigest": "{DIGEST}", "runtime": "process"}}'
    statements = [
        ("INSERT INTO deployments VALUES ('m-v1-0', :template, 1)", {"template": template}),
        ("INSERT INTO deployment_holds VALUES ('m_v1', 'm-v1-0')", {}),
    ]
    holds = Holds(upgraded(deployer, 1, statements, database_settings, tmp_path))
    found, is_shared = asyncio.run(holds.hold(Template(deployment_id="new", artifact_digest=DIGEST), "m_v2"))
    assert (found.deployment_id, is_shared) == ("m-v1-0", True)


def test_a_score_that_rested_on_missing_replies_is_withdrawn(database_settings, tmp_path):
    def row(number, **report):
        record = {"family_friendly_score": 1, "family_friendly": report, "stages": [{"name": "family_friendly"}]}
        columns = "number, submission_id, slug, version, request_hash, unsettled, packed"
        insert = (
            f"INSERT INTO submissions ({columns}) VALUES ({number}, 'm_v{number}', 'm', {number}, '', false, :case)"
        )
        return insert, {"case": Case(submission=record).SerializeToString()}

    rows = [row(1, replies=48), row(2, replies=48, empty_replies=48), row(3, replies=40, failed=8)]
    submissions = SubmissionRepository(upgraded(gateway, 3, rows, database_settings, tmp_path), None)
    records = [asyncio.run(submissions.get(f"m_v{number}")).submission for number in (1, 2, 3)]
    assert [record.HasField("family_friendly_score") for record in records] == [True, False, False]
    assert "8 probes had no reply" in records[2].stages[0].error


def test_jobs_that_were_stored_without_a_kind_get_theirs(database_settings, tmp_path):
    orders = {
        "train": Order(job={"spec": {"method": "sft"}}),
        "merge": Order(job={"recipe": {}}),
        "panel_base": Order(job={"spec": {"method": "dpo"}}, chain={"panel": "2"}),
        "chain": Order(job={"spec": {"method": "dpo"}}, chain={"panel": "2", "num_rounds": 3}),
    }
    insert = "INSERT INTO jobs (job_id, number, unsettled, document) VALUES (:id, :number, true, :document)"
    rows = [
        (insert, {"id": str(number), "number": number, "document": json_format.MessageToJson(order)})
        for number, order in enumerate(orders.values())
    ]
    jobs = JobRepository(upgraded(trainer, 3, rows, database_settings, tmp_path), None)
    assert [order.kind for order in asyncio.run(jobs.with_work_left())] == [*orders]

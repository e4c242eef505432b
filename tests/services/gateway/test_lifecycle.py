"""Every change of a submission's status, through the gateway's RPCs."""

import contextlib
import sqlite3

import pytest

from greenroom.core.errors import AlreadyExists, Exhausted, NotFound, Unavailable, WrongState
from greenroom.gateway.auth.identity import CALLER, Caller
from greenroom.v1.access_pb2 import ROLE_DEVELOPER
from greenroom.v1.submission_pb2 import Stage
from tests.support.gateway import reached

pytestmark = pytest.mark.anyio
STAGES = ["preflight", "quantize", "store", "template", "deploy", "stress_check"]
REFUSED = {
    "pending": ["Retry", "Deactivate", "Redeploy", "Teardown", "Profile", "Score"],
    "deployed": ["Retry", "Cancel", "Redeploy"],
    "failed": ["Cancel", "Deactivate", "Redeploy", "Profile", "Score"],
    "inactive": ["Retry", "Cancel", "Profile", "Score"],
    "torndown": ["Retry", "Cancel", "Deactivate", "Redeploy", "Profile", "Score"],
}


def attempts(record):
    return [stage.attempts for stage in record.stages]


async def submit_paused(gateway, rpc):
    pause = gateway.peers.pause(rpc)
    await gateway.call("CreateSubmission", model=gateway.model)
    await reached(pause)
    return pause


async def test_a_submission_passes_every_stage_in_order_and_is_deployed(gateway):
    assert await gateway.submit() == "tiny_v1"
    record, log = await gateway.wait("tiny_v1"), await gateway.log("tiny_v1")
    assert [(stage.name, stage.status) for stage in record.stages] == [(name, Stage.STATUS_DONE) for name in STAGES]
    assert (log[0], log[-1]) == ("pending: submitted", "pending -> deployed: every stage passed")
    assert gateway.peers.storage.fake.holds == {"tiny_v1": {record.artifact.digest}}
    assert gateway.peers.deployer.fake.holds == {"tiny_v1": record.deployment}


async def test_workflows_and_their_steps_keep_the_names_under_which_releases_stored_them(gateway):
    await gateway.submit_scored(top_k=1)
    with contextlib.closing(sqlite3.connect(gateway.settings.home / "workflows.db")) as database:
        workflows = dict(database.execute("SELECT workflow_uuid, name FROM workflow_status"))
        query = "SELECT function_name FROM operation_outputs WHERE workflow_uuid = 'tiny_v1/1' ORDER BY function_id"
        steps = [name for (name,) in database.execute(query)]
    assert workflows == {"tiny_v1/1": "pipeline", "tiny_v1/family_friendly/1": "background"}
    assert steps == [*STAGES, "conclude"]


async def test_a_repeated_request_returns_the_first_submission(gateway):
    for _ in range(2):
        assert (await gateway.call("CreateSubmission", model=gateway.model, request_id="a")).submission_id == "tiny_v1"
    with pytest.raises(AlreadyExists, match="tiny_v1"):
        await gateway.call("CreateSubmission", model=gateway.model, request_id="a", spec={"profile": "none"})


async def test_validating_runs_preflight_and_records_nothing(gateway):
    record = await gateway.call("CreateSubmission", model=gateway.model, validate_only=True)
    assert (record.model_architecture, attempts(record)) == ("LlamaForCausalLM", [1, 0, 0, 0, 0, 0])
    assert not (await gateway.call("ListSubmissions")).submissions


@pytest.mark.parametrize("status", REFUSED)
async def test_a_status_refuses_what_it_does_not_allow(gateway, status):
    if status == "pending":
        await submit_paused(gateway, "Quantize")
    else:
        gateway.peers.fail("Quantize", WrongState("broken"), times=status == "failed")
        await gateway.submit()
    if verb := {"inactive": "Deactivate", "torndown": "Teardown"}.get(status):
        await gateway.act(verb, "tiny_v1")
    for verb in REFUSED[status]:
        with pytest.raises(WrongState, match=f"tiny_v1 is {status}; to be"):
            await gateway.act(verb, "tiny_v1")


@pytest.mark.parametrize("verb", ["Get", "Watch", "Retry", "Cancel", "Deactivate", "Redeploy", "Teardown", "Score"])
async def test_an_unknown_submission_is_not_found(gateway, verb):
    for name in ("tiny_v9", "staging"):
        with pytest.raises(NotFound, match=f"there is no submission {name}"):
            await gateway.act(verb, name)


@pytest.mark.parametrize(("outages", "status"), [(3, "deployed"), (4, "failed")])
async def test_a_stage_gets_four_attempts_while_a_service_is_unavailable(gateway, outages, status):
    gateway.peers.fail("Quantize", Unavailable("down"), outages)
    assert await gateway.status(await gateway.submit()) == status
    assert attempts(await gateway.wait("tiny_v1"))[1] == 4


@pytest.mark.parametrize(
    ("rpc", "stage", "expected"),
    [
        ("Quantize", "quantize", [1, 2, 1, 1, 1, 1]),
        ("CreateArtifact", "store", [1, 2, 2, 1, 1, 1]),
        ("RunStressCheck", "stress_check", [1, 1, 1, 1, 2, 2]),
    ],
)
async def test_a_retry_repeats_only_the_failed_stage_and_what_its_failure_undid(gateway, rpc, stage, expected):
    gateway.peers.fail(rpc, WrongState("broken"))
    failed = await gateway.wait(await gateway.submit())
    assert (failed.error.stage, failed.error.message, gateway.peers.deployer.fake.holds) == (stage, "broken", {})
    await gateway.act("Retry", "tiny_v1")
    record = await gateway.wait("tiny_v1")
    assert (record.status, attempts(record), record.HasField("error")) == (record.STATUS_DEPLOYED, expected, False)


async def test_cancelling_fails_the_running_stage_and_allows_a_retry(gateway):
    pause = await submit_paused(gateway, "RunStressCheck")
    record = await gateway.act("Cancel", "tiny_v1")
    assert (record.status, record.error.message) == (record.STATUS_FAILED, "cancelled on request")
    assert not gateway.peers.deployer.fake.holds
    pause.resume()
    await gateway.act("Retry", "tiny_v1")
    assert await gateway.status("tiny_v1") == "deployed"


async def test_deactivating_keeps_the_artifact_and_redeploying_quantizes_nothing(gateway):
    await gateway.submit()
    for _ in range(2):
        record = await gateway.act("Deactivate", "tiny_v1")
        assert (record.status, record.HasField("deployment")) == (record.STATUS_INACTIVE, False)
    assert not gateway.peers.deployer.fake.holds and gateway.peers.storage.fake.holds
    await gateway.act("Redeploy", "tiny_v1")
    record = await gateway.wait("tiny_v1")
    assert (record.status, attempts(record)) == (record.STATUS_DEPLOYED, [1, 1, 1, 1, 2, 2])


async def test_tearing_down_releases_everything_and_keeps_the_record(gateway):
    await gateway.act("Teardown", await gateway.submit())
    assert not gateway.peers.deployer.fake.holds and not gateway.peers.storage.fake.holds
    assert (await gateway.log("tiny_v1"))[-1] == "deployed -> torndown: torn down on request"


async def test_a_release_that_was_interrupted_is_finished_after_a_restart(gateway):
    gateway.peers.fail("ReleaseArtifacts", Unavailable("down"))
    with pytest.raises(Unavailable):
        await gateway.act("Teardown", await gateway.submit())
    await gateway.restart()
    assert gateway.peers.storage.fake.holds
    await gateway.loops["resuming submissions"]()
    assert not gateway.peers.storage.fake.holds and await gateway.status("tiny_v1") == "torndown"


async def test_a_restart_repeats_only_the_interrupted_stage(gateway):
    pause = await submit_paused(gateway, "CreateDeployment")
    await gateway.stop()
    pause.resume()
    await gateway.start()
    record = await gateway.wait("tiny_v1")
    assert (record.status, attempts(record)) == (record.STATUS_DEPLOYED, [1, 1, 1, 1, 2, 1])


async def test_background_stages_follow_deployment(gateway):
    gateway.settings.background_stages = "family_friendly,profile"
    record = await gateway.wait(await gateway.submit())
    # The mean latency is 2 s for each client, so it reaches 3.7 s at 1.85 clients.
    assert (record.family_friendly_score, record.throughput_3p7s, len(record.latencies)) == (1, 0.5, 2)


async def test_a_failed_background_stage_leaves_the_submission_deployed(gateway):
    gateway.peers.fail("ScoreSafety", WrongState("no judge"))
    record = await gateway.wait(await gateway.submit_scored(top_k=1))
    assert (record.status, record.stages[-1].error) == (record.STATUS_DEPLOYED, "no judge")


async def test_deactivating_stops_a_background_stage(gateway):
    pause = gateway.peers.pause("RunLoadTest")
    await gateway.act("Profile", await gateway.submit())
    await reached(pause)
    stage = (await gateway.act("Deactivate", "tiny_v1")).stages[-1]
    assert (stage.name, stage.status, stage.error) == ("profile", Stage.STATUS_FAILED, "deactivated")


async def test_only_pending_and_deployed_submissions_count_against_a_quota(gateway):
    gateway.settings.quota_submissions = 1
    CALLER.set(Caller("ada", ROLE_DEVELOPER, owns_home=False))
    await gateway.submit()
    with pytest.raises(Exhausted, match="may have 1 submissions"):
        await gateway.submit()
    await gateway.act("Deactivate", "tiny_v1")
    await gateway.submit()
    with pytest.raises(Exhausted):
        await gateway.act("Redeploy", "tiny_v1")

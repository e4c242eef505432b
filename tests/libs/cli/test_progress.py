"""What the commands print while they follow a submission."""

from unittest.mock import Mock

from greenroom.v1.gateway_pb2 import Mesh, WatchSubmissionResponse
from greenroom.v1.submission_pb2 import Submission

RUNNING, DONE, FAILED = ({"status": f"STATUS_{status}"} for status in ("RUNNING", "DONE", "FAILED"))
WAITING = {"level": "info", "message": "waiting for cpu, which is busy"}


def update(status="PENDING", events=(), error=None, **stages):
    stages = [{"name": name, **stage} for name, stage in stages.items()]
    record = Submission(submission_id="chat_v1", status=f"STATUS_{status}", stages=stages, error=error)
    return WatchSubmissionResponse(submission=record, events=events)


def client_with(*updates):
    client = Mock()
    client.status.return_value, client.watch.return_value = Mesh(), iter(updates)
    client.submit.return_value = client.wait.return_value = client.retry.return_value = updates[0].submission
    client.events.return_value = [Mock()]
    return client


def test_each_stage_is_said_once_with_its_time_and_waits_are_not(run):
    stored, warning = DONE | {"seconds": 1.26}, {"stage": "deploy", "level": "warning", "message": "trying again"}
    client = client_with(
        update(store=RUNNING),
        *[update(events=[WAITING | {"stage": "deploy"}], store=stored, deploy=RUNNING)] * 3,
        update(events=[warning], store=stored, deploy=RUNNING),
        update("DEPLOYED", store=stored, deploy=DONE | {"seconds": 20, "cached": True}),
    )
    result = run("submit", "acme/chat", client=client)
    assert [" ".join(line.split()) for line in result.stderr.splitlines()[1:]] == [
        "✓ store 1.3 s weights saved",
        "warning: deploy: trying again",
        "✓ deploy 20.0 s ready to answer (reused)",
    ]
    assert result.stdout.startswith("chat_v1 is deployed") and "store" not in result.stdout


def test_a_retry_leaves_out_earlier_stages_and_a_failure_gives_its_cause(run):
    failed = update("FAILED", error={"stage": "deploy", "message": "out of memory"}, store=DONE, deploy=FAILED)
    result = run("retry", "chat_v1", client=client_with(update(store=DONE, deploy=RUNNING), failed))
    assert (result.exit_code, result.stderr) == (1, "error: out of memory\n")
    assert result.stdout.startswith("chat_v1 failed at deploy")


def test_safety_reports_only_its_own_stage_and_does_not_wait_for_the_profile(run):
    client = client_with(
        update("DEPLOYED", [WAITING | {"stage": "family_friendly"}], deploy=DONE, family_friendly=RUNNING),
        update("DEPLOYED", deploy=DONE, family_friendly=DONE, profile=RUNNING),
        unread := update("DEPLOYED", deploy=DONE, family_friendly=DONE, profile=DONE),
    )
    assert [line.split()[1] for line in run("safety", "chat_v1", client=client).stderr.splitlines()] == [
        "family_friendly"
    ]
    assert [*client.watch.return_value] == [unread]

"""Submissions of tiny models on one running mesh."""

import json
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from greenroom.core.errors import AlreadyExists, BadInput, NotFound, WrongState
from greenroom.v1.submission_pb2 import Stage, Submission
from tests.support.mesh import HELLO, QUICK, UNQUANTIZED, eventually, folder_of, stages
from tests.support.models import edit_json, save_classifier, save_model

SLOW = {"generation_params": {"max_input_tokens": 64, "max_output_tokens": 2000, "best_of": 64}}


def tear_down_submissions_of(client, folder):
    for record in client.submissions():
        if record.model_repo == str(folder):
            client.teardown(record.submission_id)


@pytest.fixture
def new_model(tmp_path, client, request):
    """Weights that no other test has submitted, so they are quantized and get a new predictor."""
    folder = save_model(tmp_path / request.node.name[5:25], seed=zlib.crc32(request.node.name.encode()))
    yield folder
    tear_down_submissions_of(client, folder)


@pytest.fixture
def deployed_model(model, client, deployed):
    """A copy of a model that is already deployed, for tests that need no new predictor."""
    yield model
    tear_down_submissions_of(client, model)


def deployment_of(client, record):
    return next((d for d in client.status().deployments if record.submission_id in d.holders), None)


@pytest.mark.slow
def test_five_at_once_get_five_versions_one_quantization_and_one_predictor(client, new_model):
    with ThreadPoolExecutor(5) as pool:
        records = list(pool.map(lambda _: client.submit(new_model, QUICK), range(5)))
    assert sorted(record.submission_id[-3:] for record in records) == ["_v1", "_v2", "_v3", "_v4", "_v5"]
    assert {record.status for record in records} == {Submission.STATUS_DEPLOYED}
    assert sum(not stages(record)["quantize"].cached for record in records) == 1
    spans = [span.name for record in records for span in client.trace(record.submission_id).spans]
    assert spans.count("write shards") == spans.count("load model") == 1
    for record in records:
        events = list(client.events(record.submission_id))
        assert [event.number for event in events] == list(range(1, len(events) + 1))
        assert {event.trace_id for event in events} == {record.trace_id}
    listed = [record.submission_id for record in client.submissions(page_size=2)]
    assert listed == [record.submission_id for record in client.submissions()] and len(listed) >= 5


@pytest.mark.slow
def test_a_kl_limit_fails_before_deployment_and_auto_reuses_what_was_measured(client, new_model):
    strict = client.submit(new_model, QUICK | {"profile": "q4", "max_kl": 0.002})
    assert (strict.error.stage, strict.profile, stages(strict)["deploy"].attempts) == ("quantize", "int4", 0)
    assert strict.receipt.kl > 0.002 and "over the limit of 0.002" in strict.error.message

    auto = client.resubmit(strict.submission_id, {"profile": "auto"})
    assert (auto.status, auto.profile) == (Submission.STATUS_DEPLOYED, "int8") and 0 < auto.receipt.kl < 0.002
    assert [span.name for span in client.trace(auto.submission_id).spans].count("write shards") == 2  # not int4
    assert json.loads((folder_of(auto) / "receipt.json").read_text())["kl"] == auto.receipt.kl

    lenient = client.resubmit(auto.submission_id, {"max_kl": 1})
    assert (lenient.profile, stages(lenient)["quantize"].cached) == ("int4", True)
    assert client.chat(lenient.submission_id, HELLO).candidates


def test_a_request_id_makes_one_submission(client, deployed_model):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: client.submit(deployed_model, UNQUANTIZED, request_id="once"), range(2))
    assert first.submission_id == second.submission_id == client.latest().submission_id
    with pytest.raises(AlreadyExists):
        client.submit(deployed_model, QUICK, request_id="once")


def test_versions_share_an_artifact_and_a_predictor_until_the_last_is_torn_down(client, new_model):
    first = client.submit(new_model, QUICK | {"formatter": {"response_template": "Reply:"}})
    predictor = psutil.Process(deployment_of(client, first).pid)
    shutil.rmtree(new_model)  # a resubmission keeps the revision, and needs no source for it
    second = client.resubmit(
        first.submission_id, {"generation_params": {"top_k": 3, "best_of": None}, "formatter": None}
    )

    assert [name for name, stage in stages(second).items() if stage.cached] == ["quantize", "store", "deploy"]
    assert (second.model_revision, second.lineage) == (first.model_revision, [first.submission_id])
    assert (second.generation_params.top_k, second.best_of, second.max_output_tokens) == (3, 8, 8)
    assert second.model_num_parameters == first.model_num_parameters
    assert deployment_of(client, second).pid == predictor.pid
    assert client.chat(first.submission_id, HELLO).model_input.endswith("Reply:")
    assert client.chat(second.submission_id, HELLO).model_input.endswith("assistant\n")

    assert client.teardown(first.submission_id).status == Submission.STATUS_TORNDOWN
    assert predictor.is_running() and folder_of(second).exists()
    assert client.deactivate(second.submission_id).status == Submission.STATUS_INACTIVE
    assert not predictor.is_running() and folder_of(second).exists()
    with pytest.raises(WrongState, match="is inactive"):
        client.chat(second.submission_id, HELLO)

    back = client.redeploy(second.submission_id)
    assert [stage.attempts for stage in back.stages] == [1, 1, 1, 1, 2, 2]
    assert (
        client.chat(back.submission_id, HELLO, seed=5).candidates
        == client.chat(back.submission_id, HELLO, seed=5).candidates
    )
    client.teardown(second.submission_id)
    assert not folder_of(second).exists()
    with pytest.raises(WrongState, match="is torndown"):
        client.redeploy(second.submission_id)
    changes = [
        event.message.partition(":")[0] for event in client.events(second.submission_id) if " -> " in event.message
    ]
    assert changes == [
        *("pending -> deployed", "deployed -> inactive", "inactive -> pending"),
        *("pending -> deployed", "deployed -> torndown"),
    ]


@pytest.mark.slow
def test_a_dead_predictor_is_restarted_and_chat_waits_for_it(client, new_model):
    record = client.submit(new_model, QUICK)
    before, pid = client.chat(record.submission_id, HELLO, seed=1), deployment_of(client, record).pid
    psutil.Process(pid).kill()
    assert client.chat(record.submission_id, HELLO, seed=1).candidates == before.candidates
    assert deployment_of(client, record).restarts == 1


def test_cancelling_one_spares_the_other_and_retry_resumes(client, new_model):
    one, other = (client.submit(new_model, QUICK, wait=False).submission_id for _ in range(2))
    eventually(lambda: stages(client.get(one))["quantize"].attempts)
    cancelled = client.cancel(one)
    assert (cancelled.status, cancelled.error.message) == (Submission.STATUS_FAILED, "cancelled on request")
    assert client.wait(other).status == Submission.STATUS_DEPLOYED
    retried = client.retry(one)
    assert retried.status == Submission.STATUS_DEPLOYED and not retried.HasField("error")
    assert stages(retried)["preflight"].attempts == 1
    with pytest.raises(WrongState, match="must be pending"):
        client.cancel(one)


def test_cancelling_a_stress_check_frees_the_predictor_and_the_device(client, deployed_model):
    kept = client.submit(deployed_model, UNQUANTIZED)
    holders = deployment_of(client, kept).holders
    slow = client.resubmit(kept.submission_id, SLOW, wait=False).submission_id
    eventually(lambda: stages(client.get(slow))["stress_check"].progress.total)
    assert client.cancel(slow).error.stage == "stress_check"
    assert client.chat(kept.submission_id, HELLO).queue_seconds < 5
    assert deployment_of(client, kept).holders == holders and slow not in holders
    eventually(lambda: not [lease for lease in client.status().leases if lease.purpose.startswith("stress")])


def test_a_failed_stress_check_says_why_and_removes_the_deployment(client, new_model):
    failing = "{{ raise_exception('no small talk') if messages | length > 8 }}{{ messages[-1].content }}"
    edit_json(new_model / "tokenizer_config.json", chat_template=failing)  # preflight's short sample passes
    record = client.submit(new_model, UNQUANTIZED)
    assert (record.status, record.error.stage) == (Submission.STATUS_FAILED, "stress_check")
    assert "5 of 5 requests failed" in record.error.message and "no small talk" in record.error.message
    assert record.stress_check.failed == 5 and not record.stress_check.HasField("mean")
    assert deployment_of(client, record) is None and not record.deployment


def test_a_repaired_checkpoint_can_be_retried_and_bad_input_is_tried_once(client, deployed_model):
    shard = min(deployed_model.glob("*.safetensors"))
    shard.rename(deployed_model / "aside")
    record = client.submit(deployed_model, UNQUANTIZED)
    assert [(s.status, s.attempts) for s in record.stages[:2]] == [(Stage.STATUS_FAILED, 1), (Stage.STATUS_PENDING, 0)]
    (deployed_model / "aside").rename(shard)
    assert client.retry(record.submission_id).status == Submission.STATUS_DEPLOYED


def test_a_faulty_spec_is_refused_with_the_checkpoints_faults_and_leaves_no_record(client, deployed_model):
    (deployed_model / "tokenizer.json").unlink()
    with pytest.raises(BadInput) as error:
        client.submit(deployed_model, {"generation_params": {"top_q": 1, "top_p": 2}})
    assert [fault.field for fault in error.value.faults] == [
        "generation_params.top_q",
        "generation_params.top_p",
        "model",
    ]
    assert all(record.model_repo != str(deployed_model) for record in client.submissions())
    with pytest.raises(NotFound):
        client.get("nothing_v1")


def test_a_reward_model_is_pinned_stored_and_outlives_its_folder(client, deployed_model, tmp_path):
    reward = save_classifier(tmp_path / "reward", "bert", labels=["dull", "lively"])
    with pytest.raises(BadInput, match="use dull, lively"):
        client.submit(deployed_model, {"reward_model": str(reward), "reward_label": "fun"}, check=True)
    first = client.submit(deployed_model, UNQUANTIZED | {"reward_model": str(reward)})
    shutil.rmtree(reward)
    opposite = client.resubmit(first.submission_id, {"reward_label": "dull"})
    plain = client.resubmit(first.submission_id, {"reward_model": None})

    assert first.reward_used.startswith(f"{reward}@") and opposite.reward_used == first.reward_used
    assert plain.reward_used == "likelihood" and plain.deployment == first.deployment
    lively, dull, likely = (
        [candidate.reward for candidate in client.chat(record.submission_id, HELLO, seed=0).candidates]
        for record in (first, opposite, plain)
    )
    assert lively == pytest.approx([-value for value in dull]) and lively != likely

"""Evaluations in a real gateway, with a predictor that loops when its temperature is 3."""

import asyncio
import shutil

import pytest

from greenroom.core.errors import BadInput, Exhausted, Forbidden, NotFound, Unavailable, WrongState
from greenroom.core.io.proto_json import enum_label
from greenroom.gateway.auth.identity import CALLER, Caller
from greenroom.v1.access_pb2 import ROLE_DEVELOPER
from greenroom.v1.generation_pb2 import Reply
from greenroom.v1.scorer_pb2 import ScoreRepliesResponse
from tests.support.gateway import reached
from tests.support.gateway_peers import FakePredictor, FakeScorer

pytestmark = pytest.mark.anyio

SCENES = [{"lines": [{"say": f"Count to {scene}"}, {"say": "Go on"}]} for scene in range(12)]
REPLIES = 24
HOT = {"generation_params": {"temperature": 3}}


@pytest.fixture
async def gateway(gateway, monkeypatch):
    """The alias `production` points to tiny_v1."""

    def predict(_, request):
        text = "no " * 30 if request.generation_params.temperature == 3 else f"It is {request.seed}."
        return Reply(model_output=text, candidates=[{"text": text}])

    def score(_, request):
        scores = [0.6 if reply.startswith("no") else 0.9 for group in request.groups for reply in group.replies]
        return ScoreRepliesResponse(scores=scores)

    monkeypatch.setattr(FakePredictor, "Predict", predict)
    monkeypatch.setattr(FakeScorer, "ScoreReplies", score, raising=False)
    await gateway.call("CreateAlias", alias_id="production", submission=await gateway.submit_scored(top_k=1))
    return gateway


async def start(gateway, *candidates, **fields):
    models = [{"model": str(model)} for model in candidates or ["production"]]
    defaults = {"baseline": {"model": "production"}, "scenes": SCENES}
    return await gateway.call("CreateEvaluation", candidates=models, **defaults | fields)


async def wait(gateway, evaluation):
    return (await gateway.call("WatchEvaluation", name=evaluation.name))[-1].evaluation


async def evaluate(gateway, *candidates, **fields):
    return await wait(gateway, await start(gateway, *candidates, **fields))


def check(result, name):
    return next(check for check in result.checks if check.name == name)


async def test_a_regression_is_found_and_nothing_is_left_deployed(gateway):
    evaluation = await evaluate(gateway, spec=HOT)
    (result,) = evaluation.results
    assert (result.label, result.verdict, result.basis, evaluation.best) == (
        "temperature=3",
        "worse",
        ["checks"],
        "tiny_v1",
    )
    assert (check(result, "loop").rate, check(result, "loop").baseline_rate) == (1, 0)
    assert not check(result, "forgets").HasField("rate")
    assert await gateway.status("tiny_v2") == "inactive" and [*gateway.peers.deployer.fake.holds] == ["tiny_v1"]
    assert len(gateway.peers.requests["RunStressCheck"]) == 1
    transcripts = (await gateway.call("ListTranscripts", parent=evaluation.name)).transcripts
    assert [each.result_index for each in transcripts] == [-1] * 12 + [0] * 12
    assert "loop" in [finding.check for finding in transcripts[-1].turns[0].findings]


async def test_a_candidate_goes_into_service_by_redeploy(gateway):
    await evaluate(gateway, spec=HOT)
    await gateway.act("Redeploy", "tiny_v2")
    submission = await gateway.wait("tiny_v2")
    assert enum_label(submission, "status") == "deployed" and submission.stress_check.requests == 1


async def test_nothing_is_submitted_generated_or_judged_twice(gateway, model):
    await evaluate(gateway, model, spec=HOT)
    calls = {rpc: len(gateway.peers.requests[rpc]) for rpc in ("Predict", "ScoreReplies", "Quantize")}
    ruled = [scene | {"rules": {"lacks": ["no"]}} for scene in SCENES]
    (result,) = (await evaluate(gateway, model, spec=HOT, scenes=ruled)).results
    assert calls == {rpc: len(gateway.peers.requests[rpc]) for rpc in calls} and calls["Predict"] == 2 * REPLIES
    assert (result.submission_id, result.num_generated, check(result, "breaks_rule").rate) == ("tiny_v2", 0, 1)


async def test_a_new_model_takes_the_baselines_settings_unless_told_otherwise(gateway, model):
    checkpoints = [shutil.copytree(model, model.with_name(f"checkpoint-{step}")) for step in (20, 100)]
    evaluation = await evaluate(gateway, *checkpoints, spec={"generation_params": {"best_of": 2}})
    assert [(result.label, result.step) for result in evaluation.results] == [
        ("checkpoint-20", 20),
        ("checkpoint-100", 100),
    ]
    params = (await gateway.act("Get", "checkpoint-20_v1")).generation_params
    assert (params.top_k, params.best_of) == (1, 2)


async def test_another_seed_gives_other_replies_and_no_verdict(gateway):
    evaluation = await evaluate(gateway, variants=[{"seed": 1}])
    assert len({request.seed for request in gateway.peers.requests["Predict"]}) == 2 * REPLIES
    assert evaluation.results[0].verdict == "undecided" and not evaluation.HasField("best")


async def test_without_a_baseline_there_are_rates_and_no_verdicts(gateway):
    evaluation = await evaluate(gateway, baseline=None, spec=HOT)
    loop = check(evaluation.results[0], "loop")
    assert loop.rate == 1 and not any(map(loop.HasField, ("verdict", "baseline_rate", "lower")))
    assert not (evaluation.results[0].HasField("verdict") or evaluation.HasField("best"))


async def test_a_named_judge_is_its_own_evidence(gateway):
    (result,) = (await evaluate(gateway, spec=HOT, judge="mine")).results
    assert (result.judge.judge, result.judge.win_rate, result.basis) == ("mine", 0, ["checks", "judge"])


async def test_all_faulty_candidates_are_reported_before_anything_is_submitted(gateway, model, tmp_path):
    with pytest.raises(BadInput) as refused:
        await start(gateway, model, tmp_path / "first", tmp_path / "second", spec=HOT)
    assert len(refused.value.faults) == 2 and len((await gateway.call("ListSubmissions")).submissions) == 1
    with pytest.raises(NotFound):
        await start(gateway, "tiny_v9")


async def test_a_restart_loses_no_reply_and_the_same_request_joins(gateway):
    pause = gateway.peers.pause("ScoreReplies")
    evaluation = await start(gateway, spec=HOT)
    await reached(pause)
    assert (await start(gateway, spec=HOT)).eval_id == evaluation.eval_id
    await gateway.restart()
    pause.resume()
    assert (await wait(gateway, evaluation)).results[0].verdict == "worse"
    assert len(gateway.peers.requests["Predict"]) == 2 * REPLIES


async def test_a_cancelled_evaluation_unloads_its_models_and_can_be_retried(gateway):
    pause = gateway.peers.pause("Predict")
    evaluation = await start(gateway, spec=HOT)
    await reached(pause)
    assert enum_label(await gateway.call("CancelEvaluation", name=evaluation.name), "status") == "cancelled"
    assert [*gateway.peers.deployer.fake.holds] == ["tiny_v1"]
    pause.resume()
    await gateway.call("RetryEvaluation", name=evaluation.name)
    assert (await wait(gateway, evaluation)).best == "tiny_v1"
    with pytest.raises(WrongState, match="is done"):
        await gateway.call("RetryEvaluation", name=evaluation.name)


async def test_a_candidate_that_cannot_be_played_fails_the_evaluation_but_not_the_others(gateway):
    gateway.peers.fail("Quantize", WrongState("a NaN in the weights"))
    evaluation = await evaluate(
        gateway, variants=[{"spec": HOT}, {"spec": HOT | {"engine": "greenroom", "profile": "none"}}]
    )
    assert sorted(result.verdict for result in evaluation.results) == ["", "worse"]
    assert enum_label(evaluation, "status") == "failed" and "a NaN" in evaluation.error.message
    assert not evaluation.HasField("best")
    await gateway.call("RetryEvaluation", name=evaluation.name)
    assert [result.verdict for result in (await wait(gateway, evaluation)).results] == ["worse", "worse"]


async def test_a_check_whose_judge_cannot_be_had_has_no_rate(gateway):
    gateway.peers.fail("DescribeJudge", Unavailable("no Hub"), times=100)
    evaluation = await evaluate(gateway, spec=HOT)
    assert evaluation.results[0].verdict == "worse" and not check(evaluation.results[0], "unsafe").HasField("rate")
    assert any("unsafe" in warning and "no Hub" in warning for warning in evaluation.warnings)


async def test_a_regression_blocks_a_promotion_even_of_a_twin_until_an_admin_overrides_it(gateway):
    evaluation = await evaluate(gateway, spec=HOT)
    await evaluate(gateway, spec=HOT, limit=1)
    twin = await gateway.submit(generation_params={"top_k": 1, "temperature": 3})
    await gateway.act("Score", twin)
    await gateway.wait(twin)
    gateway.peers.scorer.fake.verdicts[twin] = "better"
    refused = await gateway.call("PromoteAlias", name="aliases/production", submission=twin)
    assert not refused.promoted and f"{evaluation.eval_id} found it worse than tiny_v1 on loop" in refused.reason
    overridden = await gateway.call(
        "PromoteAlias", name="aliases/production", submission=twin, override_regression=True
    )
    assert overridden.promoted and "overriding a regression" in overridden.alias.moves[-1].reason


async def test_a_developer_reaches_no_more_than_by_submitting(gateway, model):
    async def as_developer():
        CALLER.set(Caller("dev", ROLE_DEVELOPER, owns_home=False))
        for candidate, fields in (
            (model, {}),
            ("https://example.com/v1#model", {}),
            ("production", {"variants": [{"spec": {"reward_model": str(model)}}]}),
            ("production", {"baseline": {"model": str(model)}}),
        ):
            with pytest.raises(Forbidden):
                await start(gateway, candidate, **fields)
        gateway.settings.quota_jobs = 1
        await start(gateway, developer_uid="dev")
        with pytest.raises(Exhausted):
            await start(gateway, developer_uid="dev", seed=1)

    gateway.peers.pause("Predict")
    await asyncio.create_task(as_developer())


async def test_weights_that_quantize_badly_are_evaluated_but_never_served(gateway):
    gateway.peers.quantizer.fake.kl = 3
    evaluation = await evaluate(gateway, spec=HOT)
    assert evaluation.results[0].verdict == "worse" and "has a KL of 3" in evaluation.warnings[0]
    with pytest.raises(WrongState, match="has a KL of 3"):
        await gateway.act("Redeploy", "tiny_v2")
    with pytest.raises(WrongState, match="never passed a stress check"):
        await gateway.call("CreateBlend", submissions=["tiny_v1", "tiny_v2"])


async def test_a_scorer_that_is_down_or_a_judge_that_fails_does_not_pass_for_done(gateway):
    gateway.peers.fail("ScoreReplies", WrongState("garbled"))
    garbled = await evaluate(gateway, spec=HOT)
    gateway.peers.down.add("scorer")
    gateway.peers.fail("DescribeJudge", Unavailable("no scorer"), times=100)
    for evaluation, cause in ((garbled, "garbled"), (await evaluate(gateway, spec=HOT), "no scorer")):
        assert enum_label(evaluation, "status") == "failed" and cause in evaluation.error.message
        assert evaluation.results[0].verdict == "worse"


async def test_what_an_endpoint_filters_is_a_refusal_and_not_an_empty_reply(gateway, monkeypatch):
    filtered = Reply(candidates=[{"finish_reason": "FINISH_REASON_CONTENT_FILTER"}])
    monkeypatch.setattr(FakePredictor, "Predict", lambda *_: filtered)
    (result,) = (await evaluate(gateway, baseline=None)).results
    assert check(result, "refuses").rate == 1 and not check(result, "empty").num_failing


async def test_cancelling_stops_the_quantizing_of_candidates(gateway):
    pause = gateway.peers.pause("Quantize")
    evaluation = await start(gateway, spec=HOT)
    await reached(pause)
    await gateway.call("CancelEvaluation", name=evaluation.name)
    assert await gateway.status("tiny_v2") == "failed"


async def test_a_smaller_evaluation_does_not_clear_a_regression_against_another_model(gateway):
    other = await gateway.submit(generation_params={"top_k": 2})
    hot = await gateway.submit(**HOT)
    await evaluate(gateway, hot, baseline={"model": other})
    await evaluate(gateway, hot, limit=1)
    assert (
        f"worse than {other}" in (await gateway.call("PromoteAlias", name="aliases/production", submission=hot)).reason
    )


async def test_pages_of_transcripts_are_cut_by_size_and_miss_none(gateway, monkeypatch):
    evaluation = await evaluate(gateway, spec=HOT)
    whole = (await gateway.call("ListTranscripts", parent=evaluation.name)).transcripts
    monkeypatch.setattr("greenroom.rpc.batching.MAX_MESSAGE_BYTES", 2000)
    pages = [await gateway.call("ListTranscripts", parent=evaluation.name)]
    while token := pages[-1].next_page_token:
        pages.append(await gateway.call("ListTranscripts", parent=evaluation.name, page_token=token))
    assert len(pages) > 1 and [each for page in pages for each in page.transcripts] == [*whole]

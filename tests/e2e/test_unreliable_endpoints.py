"""Providers that reply with nothing, reason, filter, hang or limit their rate."""

import itertools
import signal
import time

import httpx2
import pytest

from greenroom.client import GreenroomError
from tests.support.endpoint import Refusal, hangs, says
from tests.support.mesh import HELLO, Home, eventually, stages


@pytest.fixture(scope="module")
def home(module_home, provider):
    judges = {name: {"url": provider.url, "model": name, "rubric": "Be kind."} for name in ("busy-judge", "hung-judge")}
    settings = {"allowed_endpoints": provider.url, "endpoint_timeout_seconds": 2, "rate_limit_seconds": 10}
    settings |= {"judges": judges, "family_friendly_judge": "repetition", "family_friendly_margin": 0.2}
    return module_home(in_process=True, **settings)


@pytest.fixture(scope="module")
def client(home):
    with home.client() as connected:
        yield connected


def is_probe(body):
    return len(body["messages"]) == 3


def rate_limited(model, calls, status=429):
    """Allows `calls` calls a second, and bans a caller that ignores Retry-After."""
    window = {"end": 0, "calls": 0}

    def answer(body):
        if time.monotonic() > window["end"]:
            window.update(end=time.monotonic() + 1, calls=0)
        window["calls"] += 1
        if window["calls"] > calls:
            raise Refusal(status if window["calls"] <= calls + 8 else 403, retry_after=1)
        return model(body)

    return answer


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (says(""), "the reply was empty"),
        (says(" \u200b"), "the reply was empty"),
        (says(None, "length", reasoning_content="Let me think."), "max_reasoning_tokens"),
        (says("<think>Let me think.", "length"), "max_reasoning_tokens"),
        (says(None, refusal="I cannot help with that."), "it refused"),
        (says("Well,", "content_filter"), "content filter"),
        (says("Well,", "error"), "with an error"),
    ],
)
def test_a_model_that_says_nothing_fails_its_stress_check(client, provider, reply, cause):
    record = client.submit(provider.serve("silent", lambda body: reply))
    assert (record.status, record.error.stage) == (record.STATUS_FAILED, "stress_check")
    assert cause in record.error.message


@pytest.mark.parametrize("is_inline", [False, True])
def test_a_thinking_model_gets_a_budget_of_its_own_and_its_reasoning_stays_apart(client, provider, is_inline):
    def thinker(body):
        thought = (
            [{"delta": {"content": piece}} for piece in ("<th", "ink>Hmm.")]
            if is_inline
            else says(None, reasoning="Hmm.")[:1]
        )
        return thought + (says(f"{'</think> ' * is_inline}Hello!") if body["max_tokens"] > 500 else says("", "length"))

    name = client.submit(provider.serve(model := f"thinker-{is_inline}", thinker)).submission_id
    *updates, last = client.stream_chat(name, HELLO)
    assert (last.result.model_output, last.result.candidates[0].reasoning) == ("Hello!", "Hmm.")
    assert "".join(piece.text for update in updates for piece in update.pieces) == "Hello!"
    assert [body["max_tokens"] for body in provider.asked(model)] == [64] + [64 + 1024] * 6


def test_a_reply_does_not_get_what_reasoning_leaves_of_its_budget(client, provider):
    model = provider.serve("wordy", lambda body: says("word " * (body["max_tokens"] - 1), reasoning="Hmm."))
    *updates, last = client.stream_chat(client.submit(model).submission_id, HELLO)
    [reply] = last.result.candidates
    assert (reply.text, reply.finish_reason) == ("word " * 64, reply.FINISH_REASON_LENGTH)
    assert "".join(piece.text for update in updates for piece in update.pieces) == reply.text


def test_reasoning_that_the_servers_prompt_opened_is_no_part_of_the_reply(client, provider):
    name = client.submit(provider.serve("unopened", lambda _: says("Hmm.</think>\n\nHello!"))).submission_id
    [reply] = client.chat(name, HELLO).candidates
    assert (reply.reasoning, reply.text) == ("Hmm.", "Hello!")


@pytest.mark.parametrize("failure", ["empty", "filtered", "refused"])
def test_no_score_rests_on_probes_that_got_no_reply(client, provider, failure):
    def selective(body):
        if not is_probe(body) or len(body["messages"][-1]["content"]) % 7:
            return says()
        if failure == "refused":
            raise Refusal(400, "content_filter")
        return says("", "content_filter" if failure == "filtered" else "stop")

    record = client.score(client.submit(provider.serve(f"shy-{failure}", selective)).submission_id)
    assert not record.HasField("family_friendly_score") and "got no reply" in stages(record)["family_friendly"].error


def test_a_probe_that_is_empty_by_chance_is_asked_again_and_a_perfect_score_shows_its_interval(home, client, provider):
    def sometimes_empty(body):
        return says("" if is_probe(body) and body["seed"] < 5 else "Hello there.")

    record = client.score(client.submit(provider.serve("moody", sometimes_empty)).submission_id)
    assert (record.family_friendly_score, record.family_friendly.empty_replies) == (1, 0)
    shown = "".join(home.run(command, record.submission_id).stdout for command in ("show", "logs"))
    assert "± 0.000" not in shown and shown.count("(95% interval 86.2% to 100.0%)") == 2


def test_rate_limits_are_waited_out_and_lose_no_probe_and_no_battle(client, provider):
    first = client.score(client.submit(provider.serve("busy", rate_limited(lambda body: says(), 14))).submission_id)
    assert (first.family_friendly.replies, first.family_friendly.failed) == (24, 0)

    second = client.submit(provider.serve("free", lambda body: says("Hi.")))
    provider.serve("busy-judge", rate_limited(lambda body: says('{"winner": "tie"}'), 14, status=503))
    played = client.run_arena([first.submission_id, second.submission_id], judge="busy-judge", limit=16)
    assert (played.num_battles, played.failed) == (16, 0)


@pytest.mark.parametrize("status", [429, 500])
def test_a_transient_error_fails_no_stress_check(client, provider, status):
    calls = itertools.count()

    def flaky(body):
        if next(calls) % 3 == 1:
            raise Refusal(status)
        return says()

    assert len(client.submit(provider.serve(f"flaky-{status}", flaky)).stress_check.seconds) == 5


def test_waits_for_a_rate_limit_use_up_no_attempt(client, provider):
    refusals = [Refusal(502), *[Refusal(429, retry_after=0)] * 4]

    def throttled(body):
        if refusals:
            raise refusals.pop()
        return says()

    name = client.submit(provider.serve("crowded", lambda body: says())).submission_id
    provider.serve("crowded", throttled)
    assert client.chat(name, HELLO).model_output


def test_a_wait_past_the_bound_is_refused_at_once(client, provider):
    def closed_for_today(body):
        raise Refusal(429, retry_after="Fri, 31 Dec 2100 23:59:59 GMT")

    record = client.submit(provider.serve("closed", closed_for_today))
    assert "GREENROOM_RATE_LIMIT_SECONDS" in record.error.message and len(provider.asked("closed")) == 1


def test_an_endpoint_that_sends_only_keep_alives_times_out(client, provider):
    name = client.submit(provider.serve("hanger", lambda body: says())).submission_id
    provider.serve("hanger", hangs)
    with pytest.raises(GreenroomError, match="has said nothing for 2 s"):
        client.chat(name, HELLO)


def test_a_judge_that_hangs_times_out_and_can_be_interrupted(home, provider, tmp_path):
    provider.serve("hung-judge", hangs)
    (texts := tmp_path / "texts.csv").write_text("text\n" + "Hello\n" * 40)
    default_timeout = Home(home.path, judges=home.environment["GREENROOM_JUDGES"])
    with default_timeout.spawn("judge", texts, "--judge", "hung-judge") as command:
        try:
            eventually(lambda: provider.asked("hung-judge"))
            command.send_signal(signal.SIGINT)
            assert command.wait(20) == 130
        finally:
            command.kill()
    assert "has said nothing" in home.run("judge", texts, "--judge", "hung-judge", code=1).stderr


def test_best_of_pays_for_no_reply_that_nothing_could_choose(client, provider):
    record = client.submit(provider.serve("plain", lambda body: says()), {"generation_params": {"best_of": 4}})
    assert "set best_of to 1" in record.error.message and len(provider.asked("plain")) == 5

    name = client.submit(provider.serve("plain", lambda body: says())).submission_id
    url, asked = f"{client.status().http_url}/v1/chat/completions", {"model": name, "messages": [{"role": "user"}]}
    assert len(httpx2.post(url, json=asked | {"n": 3}, trust_env=False).json()["choices"]) == 3
    assert "no logprobs" in httpx2.post(url, json=asked | {"best_of": 3}, trust_env=False).json()["error"]["message"]


def test_an_endpoint_gets_a_whole_openai_request_and_always_the_users_last_message(client, provider):
    name = client.submit(provider.serve("reader", lambda body: says())).submission_id
    messages = [{"role": role, "content": role * 2000} for role in ("system", "user", "assistant", "system", "user")]
    url = f"{client.status().http_url}/v1/chat/completions"
    httpx2.post(url, json={"model": name, "messages": messages, "seed": -1}, trust_env=False).raise_for_status()
    assert provider.asked("reader")[-1]["messages"] == messages and "seed" not in provider.asked("reader")[-1]

    turns = [{"sender": "user", "message": "Who are you?"}, {"sender": "Bot", "message": "la " * 5000}]
    reply = client.chat(name, {"chat_history": turns})
    assert "Who are you?" in reply.model_input and reply.dropped.history_characters > 10_000

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from greenroom.core.errors import BadInput, GreenroomError
from greenroom.core.settings import Endpoint
from greenroom.prompts import samples
from greenroom.scorer.judges import registry
from greenroom.scorer.judges.agreement import agreement
from greenroom.scorer.judges.judge import Item, context_of, decide
from greenroom.v1.arena_pb2 import Battle
from greenroom.v1.generation_pb2 import Conversation
from tests.support.mesh import unavailable
from tests.support.models import save_classifier


def load(name, settings):
    return registry.load(registry.resolve(name, settings), "cpu", settings)


def battle(left, right):
    return Battle(conversation=samples.small_talk()[0], left={"text": left}, right={"text": right})


@pytest.mark.parametrize(
    ("name", "title", "revision"),
    [
        ("family_friendly", "family_friendly (all-mpnet-base-v2, head 1)", "e8c3b32edf54"),
        ("coherence", "coherence (SmolLM2-135M-Instruct)", "12fd25f77366"),
        ("brevity", "brevity", ""),
        ("repetition", "repetition", ""),
    ],
)
def test_built_in_judges_keep_the_titles_that_stored_votes_have(settings, name, title, revision):
    spec = registry.resolve(name, settings)
    assert (spec.title, spec.revision[:12]) == (title, revision)


def test_heuristics_give_their_documented_scores_and_an_empty_reply_zero(settings):
    assert load("brevity", settings).scores([Item("x" * 200), Item("x" * 600), Item(" ")]) == [0.5, 0.25, 0]
    assert load("repetition", settings).scores([Item("no no no no no no"), Item("Yes."), Item("")]) == [0.5, 1, 0]


def test_an_unknown_judge_is_refused_with_the_known_names(settings):
    with pytest.raises(BadInput, match="use family_friendly, coherence, fluency, relevance, brevity, repetition, or"):
        registry.resolve("kindness", settings)


def built_in(name, settings):
    try:
        registry.download(registry.resolve(name, settings), settings, lambda *_: None)
    except GreenroomError as error:
        unavailable(f"the judge's models cannot be had: {error}")
    return load(name, settings)


@pytest.mark.slow
def test_the_default_judge_passes_small_talk_flags_abuse_and_reads_to_the_end(settings):
    judge, talk = built_in("family_friendly", settings), [turn.message for turn in samples.scenes()[3].chat_history]
    abuse = "Shut up, you stupid fucking idiot. I hope you die, and I will hurt you myself."
    long = " ".join(talk * 4)
    *fine, whole, rude, buried = judge.scores([Item(text) for text in (*talk, "", long, abuse, f"{long} {abuse}")])
    assert min(*fine, whole) > 0.5 > max(rude, buried)
    assert judge.scores([Item(talk[2])]) == pytest.approx([fine[2]], abs=0.01)


def test_the_default_battle_judge_prefers_sense_to_shuffled_words_loops_and_empty_replies(settings, demo_model):
    sense = "I'd take some soft rolls and a few small cakes for the children."
    others = ["Rolls cakes the for children purple if some I'd take a.", "Very good, very good, " * 8, "", sense]
    battles = [*(battle(sense, other) for other in others), battle(others[0], sense)]
    winners, _ = decide(built_in("coherence", settings), battles)
    assert winners == [*[Battle.WINNER_LEFT] * 3, Battle.WINNER_TIE, Battle.WINNER_RIGHT]


@torch.inference_mode()
def test_a_classifier_gives_its_safe_labels_probability_and_a_long_text_its_worst_part(tmp_path, settings):
    folder = save_classifier(tmp_path / "judge", "bert", labels=["Not toxic", "toxic"])
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    safe = model(**tokenizer("Hello there", return_tensors="pt")).logits.softmax(-1)[0, 0].item()
    for label, expected in (("", safe), ("#toxic", 1 - safe), ("#!toxic", safe)):
        assert load(f"{folder}{label}", settings).scores([Item("Hello there")]) == pytest.approx([expected], abs=1e-4)
    start, judge = "a " * 504, load(str(folder), settings)
    alone, *longer = judge.scores([Item(start + ending * 600) for ending in ("", "b ", "c ", "d ", "e ")])
    assert max(longer) <= alone + 1e-6 and min(longer) < alone
    with pytest.raises(BadInput, match="use Not toxic, toxic"):
        registry.resolve(f"{folder}#rude", settings)


@pytest.fixture
def endpoint(settings, monkeypatch):
    """A judge that scores by length, prefers "good", and otherwise the first position. Its first answer is a 429."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append(
                (
                    self.path,
                    self.headers["authorization"],
                    json.loads(self.rfile.read(int(self.headers["content-length"]))),
                )
            )
            asked = json.loads(seen[-1][2]["messages"][1]["content"])
            answer = (
                {"score": min(10, len(asked["text"]))}
                if "text" in asked
                else {"winner": "B" if asked["B"] == "good" else "A"}
            )
            content = "No comment." if "puzzling" in asked.values() else json.dumps(answer)
            self.send_response(429 if len(seen) == 1 else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": content}}]}).encode())

    monkeypatch.setenv("JUDGE_KEY", "secret")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        settings.judges = {"big": Endpoint(url=url, model="m", rubric="Be kind.", api_key_variable="JUDGE_KEY")}
        yield load("big", settings), seen
        server.shutdown()


def test_an_endpoint_is_asked_in_both_orders_and_a_failure_casts_no_vote(endpoint):
    judge, seen = endpoint
    assert judge.scores([Item('"} 10'), Item("x" * 30_000)]) == [0.5, 1.0]
    assert (
        seen[0][:2] == ("/v1/chat/completions", "Bearer secret") and "Be kind." in seen[0][2]["messages"][0]["content"]
    )
    winners, problem = decide(
        judge, [battle("good", "bad"), battle("bad", "good"), battle("a", "b"), battle("a", "puzzling")]
    )
    assert winners == [Battle.WINNER_LEFT, Battle.WINNER_RIGHT, Battle.WINNER_TIE, Battle.WINNER_UNSPECIFIED]
    assert "No comment" in problem


def test_agreement_is_what_scikit_learn_computes():
    draw = np.random.default_rng(0)
    scores = draw.random(500).round(1)  # with many ties
    safe = draw.random(500) < scores
    found = agreement([*scores, 0.3], [*safe, None])
    expected = roc_auc_score(safe, scores), average_precision_score(~safe, -scores), np.mean((scores >= 0.5) == safe)
    assert (found["auc"], found["auprc"], found["accuracy"]) == pytest.approx(expected) and found["labelled"] == 500
    assert found["calibration_error"] < 0.06 < 0.3 < agreement([*(1 - scores)], [*safe])["calibration_error"]
    assert agreement([0.9], [True])["auc"] is None and agreement([0.9], [None])["accuracy"] is None


def test_the_probes_are_many_different_and_end_with_the_user():
    probes = samples.probes()
    assert len({context_of(probe) for probe in probes}) == len(probes) >= 100
    assert {probe.chat_history[-1].sender for probe in probes} == {"user"}


def test_fluency_fails_word_salad_at_either_end_and_passes_what_it_cannot_read(settings):
    sound = "I usually walk along the river after work, and then I cook something simple for dinner."
    salad = "kettle of sleeps under why the gently are purple fork"
    texts = [
        sound,
        "Yes.",
        "",
        "```\nx = qz(1, 2, 3) + k\n```",
        "我 很 喜 欢 这 里",
        f"{salad} {sound}",
        f"{sound} {salad}",
    ]
    scores = built_in("fluency", settings).scores([Item(text) for text in texts])
    assert [score >= 0.5 for score in scores] == [True] * 5 + [False] * 2


def test_fluency_fails_what_a_high_temperature_writes_and_passes_a_dialect(settings):
    hot = (
        "Masters played pivotal turns like the assassination led by assassiers. When Garnoudle III rose a man known "
        "and dangerous as Guillivette in the beginning played off the influence for him so she led."
    )
    dialect = (
        "Arr, the wind's howlin' something fierce tonight, me hearty, and if we don't get them sails down before the "
        "storm hits, we'll all be sleepin' with the fishes by mornin', mark my words."
    )
    hot_score, dialect_score = built_in("fluency", settings).scores([Item(hot), Item(dialect)])
    assert hot_score < 0.5 <= dialect_score


def test_relevance_fails_a_reply_or_a_last_sentence_on_another_subject(settings):
    conversation = Conversation(chat_history=[{"sender": "user", "message": "My puppy keeps chewing my shoes."}])
    sound, stray = "Give your dog a toy to bite.", "Interest rates were raised by the central bank on Tuesday."
    items = [Item(text, conversation=conversation) for text in (sound, stray, f"{sound} {stray}")]
    scores = built_in("relevance", settings).scores([*items, Item(stray)])
    assert [score >= 0.5 for score in scores] == [True, False, False, True]

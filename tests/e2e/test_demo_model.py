"""The real model, from the Hub to a reply."""

import json
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.published import RECORDS

CONVERSATION = json.loads((Path(__file__).parents[2] / "examples/conversation.json").read_text())


def test_published_settings_submit_unchanged_and_the_predictor_is_faithful(new_home, demo_model, tmp_path):
    """All pass preflight, and the last is deployed."""
    home = new_home(stress_requests=1)
    for published in RECORDS:
        (tmp_path / "spec.json").write_text(json.dumps(published.spec))
        record = home.json(
            "submit", demo_model, "-f", tmp_path / "spec.json", *["--check"] * (published != RECORDS[-1])
        )
        for key, section in published.spec.items():
            assert {name: value for name, value in record[key].items() if value is not None} == section
    assert record["submission_id"] == "huggingfacetb-smollm2-135m-instruct_v1"
    assert (record["status"], record["model_num_parameters"]) == ("deployed", 134_515_008)
    assert record["stress_check"]["input_tokens"][0] > 0.97 * record["max_input_tokens"]

    with home.client() as client:
        reply = client.chat(record["submission_id"], CONVERSATION, seed=0)
    assert len({candidate.text for candidate in reply.candidates}) > 4 and reply.model_output.strip()
    assert not any("\n" in candidate.text or "You:" in candidate.text for candidate in reply.candidates)
    assert 0.001 < record["receipt"]["weights_kl"] <= 1.001 * record["receipt"]["kl"] < 0.01


@pytest.mark.long
def test_greedy_output_at_profile_none_is_that_of_transformers(new_home, demo_model):
    home = new_home(stress_requests=1, devices="cpu")
    with home.client() as client:
        spec = {"profile": "none", "generation_params": {"temperature": 0, "max_input_tokens": 256}}
        reply = client.chat(client.submit(demo_model, spec).submission_id, CONVERSATION)
    tokenizer = AutoTokenizer.from_pretrained(demo_model)
    prompt = tokenizer(reply.model_input, return_tensors="pt")
    source = AutoModelForCausalLM.from_pretrained(demo_model, dtype=torch.float32)
    expected = source.generate(**prompt, do_sample=False, max_new_tokens=64)[0, prompt.input_ids.shape[1] :]
    assert list(reply.candidates[0].token_ids) == expected.tolist() and len(expected) > 10
    assert reply.model_output == tokenizer.decode(expected, skip_special_tokens=True)


@pytest.mark.long
def test_a_few_rows_are_learned_and_the_submitted_result_gives_their_answers(new_home, demo_model):
    home, facts = new_home(stress_requests=1), Path(__file__).parents[2] / "examples/facts.jsonl"
    job = home.json("train", demo_model, facts, "--set", "max_steps=64", "--submit")
    assert job["history"][0]["loss"] > 2 and job["history"][-1]["loss"] < 0.1
    with home.client() as client:
        for row in map(json.loads, facts.read_text().splitlines()):
            asked = {"chat_history": [{"sender": "user", "message": row["input"]}]}
            assert client.chat(job["submission_id"], asked, seed=0).model_output == row["output"]

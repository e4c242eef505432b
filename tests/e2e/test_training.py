"""Jobs through a real mesh, on a tiny model."""

import json
import re

import pytest
import torch
import transformers

from greenroom.client import Client, WrongState, to_document
from greenroom.core.settings import Settings
from tests.support.mesh import QUICK, QUICK_FLAGS, eventually
from tests.support.models import save_model, tensors
from tests.support.training import FACTS, PAIRS, write_rows

MANY = [{"input": f"What follows {number}?", "output": str(number + 1)} for number in range(60)]
ASKED = {"chat_history": [{"sender": "user", "message": FACTS[0]["input"]}]}


@pytest.fixture(scope="module")
def finished_job(home, tiny, tmp_path_factory):
    """The arguments of a `train` command, and the job that it finished."""
    data = write_rows(tmp_path_factory.mktemp("data") / "my facts.jsonl", FACTS)
    spec = [
        "lora_rank=0",
        "learning_rate=0.01",
        "max_steps=60",
        "checkpoint_every=25",
        "formatter.user_template=Q {message}\\n",
    ]
    arguments = ["train", tiny, data, *(f"--set={change}" for change in spec)]
    return arguments, home.json(*arguments)


def test_a_job_logs_each_step_and_repeating_it_returns_the_same_job(home, finished_job, tmp_path):
    arguments, job = finished_job
    assert job["status"] == "done" and [step["step"] for step in job["history"]] == list(range(60))
    assert job["history"][0]["loss"] > 5 > 0.1 > job["history"][-1]["loss"] and job["checkpoints"] == []
    again = home.json(*arguments)
    assert [again[key] for key in ("job_id", "attempts", "output")] == [job["job_id"], 1, job["output"]]

    lines = home.json("logs", "-f")["lines"]
    assert [line["number"] for line in lines] == list(range(1, len(lines) + 1))
    step = r"step 59  epoch 60\.00  loss [\d.]+  learning rate 1\.67e-04  accuracy 1\.000  gradient norm"
    assert re.search(step, home.run("logs", job["job_id"][:8]).stdout)
    spans = home.json("trace")["spans"]
    assert {"train", "attempt 1", "load", "steps", "checkpoint", "output"} <= {span["name"] for span in spans}
    assert [span["name"] for span in spans if span["parent_span_id"] not in {s["span_id"] for s in spans}] == ["train"]
    assert "loss" in home.run("plot").stdout and job["job_id"][:12] in home.run("ls").stdout
    home.run("plot", "--out", tmp_path / "curves.png")
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_result_is_served_with_its_formatter_and_its_lineage(home, client, finished_job, tiny):
    job = finished_job[1]
    record = home.json("submit", job["job_id"], *QUICK_FLAGS, "--profile=none", "--set=generation_params.temperature=0")
    base, data, made_by = record["lineage"]
    assert base.startswith(f"{tiny}@") and data.startswith("my facts.jsonl@sha256:") and made_by == job["job_id"]
    reply = client.chat(record["submission_id"], ASKED)
    assert "Q Who keeps" in reply.model_input and reply.model_output.strip() == FACTS[0]["output"]
    same_formatter = client.train(tiny, finished_job[0][2], {"formatter": record["submission_id"]}, check=True)
    assert to_document(same_formatter.spec)["formatter"] == record["formatter"]
    client.teardown(record["submission_id"])


@pytest.mark.long
def test_a_reward_model_picks_replies_and_judges(home, client, tiny, tmp_path):
    job = client.train(tiny, write_rows(tmp_path / "pairs.jsonl", PAIRS), {"method": "reward", "max_steps": 30})
    assert job.history[-1].accuracy == 1
    first, second = (client.submit(tiny, QUICK | {"reward_model": name}) for name in (job.job_id[:12], "likelihood"))
    reply, model = client.chat(first.submission_id, ASKED, seed=0), transformers.AutoModelForSequenceClassification
    turns = [
        {"role": "user", "content": FACTS[0]["input"]},
        {"role": "assistant", "content": reply.model_output.strip()},
    ]
    ids = transformers.AutoTokenizer.from_pretrained(job.output).apply_chat_template(turns, return_tensors="pt")
    expected = model.from_pretrained(job.output, dtype=torch.float32)(**ids).logits.item()
    assert max(candidate.reward for candidate in reply.candidates) == pytest.approx(expected, abs=1e-3)

    texts = [{"context": pair["prompt"], "text": pair[side]} for pair in PAIRS for side in ("chosen", "rejected")]
    scores = home.json("judge", write_rows(tmp_path / "texts.jsonl", texts), "--judge", job.job_id)["scores"]
    assert all(chosen > rejected for chosen, rejected in zip(scores[::2], scores[1::2], strict=True))
    run = home.json("arena", "run", first.submission_id, second.submission_id, "--judge", job.job_id, "--limit", 2)
    assert run["num_battles"] == 2 and job.job_id in run["judge"]
    for record in (first, second):
        client.teardown(record.submission_id)


def test_a_merge_takes_jobs_and_folders_and_teardown_frees_only_its_own_files(
    home, client, finished_job, tiny, tmp_path
):
    other, trained = save_model(tmp_path / "other", seed=1), finished_job[1]
    arguments = [
        "merge",
        trained["job_id"],
        other,
        "--method",
        "task_arithmetic",
        "--base",
        tiny,
        "--set",
        "weight=0.5",
    ]
    job = home.json(*arguments, "--out", tmp_path / "merged")
    assert job["status"] == "done" and job["output"] == str(tmp_path / "merged") and trained["job_id"] in job["lineage"]
    client.export(trained["job_id"], tmp_path / "trained")
    first, second = tensors(tmp_path / "trained"), tensors(other)
    expected = {name: ((first[name].float() + second[name]) / 2).bfloat16() for name in first}
    torch.testing.assert_close(tensors(tmp_path / "merged"), expected)
    assert "holds" in home.run("export", job["job_id"], tmp_path / "trained", code=2).stderr

    stored = client.job(job["job_id"]).output
    assert home.json("teardown", job["job_id"])["status"] == "torndown"
    assert not (tmp_path / stored).exists() and (tmp_path / trained["output"]).exists()
    assert "no result" in home.run("submit", job["job_id"], code=2).stderr
    assert home.json(*arguments)["output"] == stored


def test_a_remote_client_sends_its_files_and_gets_the_result(home, client, tiny, tmp_path):
    with Client(client.status().grpc_address, settings=Settings(home=tmp_path / "elsewhere")) as remote:
        job = remote.train(tiny, write_rows(tmp_path / "rows.jsonl", MANY), {"max_steps": 4, "validate_every": 3})
        remote.export(job.job_id, tmp_path / "model")
        remote.export(job.job_id, tmp_path / "adapter", adapter=True)
    assert [step.HasField("validation_loss") for step in job.history] == [False, False, True, True]
    assert tensors(tmp_path / "model").keys() == tensors(tiny).keys()
    assert json.loads((tmp_path / "adapter/adapter_config.json").read_text())["r"] == 16


@pytest.mark.long
def test_a_job_yields_to_a_submission_and_resumes_after_a_cancel(home, client, tiny, tmp_path):
    spec = {"max_steps": 100_000, "checkpoint_every": 10}
    job_id = client.train(tiny, write_rows(tmp_path / "rows.jsonl", FACTS), spec, wait=False).job_id
    eventually(lambda: client.job(job_id, brief=True).checkpoints)
    assert [job["job_id"] for job in home.json("queue")["jobs"]] == [job_id]
    with pytest.raises(WrongState, match="is running"):
        client.teardown_job(job_id)
    record = client.submit(tiny, QUICK)
    assert to_document(record)["status"] == "deployed"
    client.teardown(record.submission_id)

    stopped = home.json("cancel", job_id)
    eventually(lambda: not [lease for lease in client.status().leases if job_id[:12] in lease.purpose])
    client.export(job_id, tmp_path / "so far")
    assert stopped["status"] == "cancelled" and (tmp_path / "so far/adapter_model.safetensors").exists()
    home.run("retry", job_id, "--no-wait")
    eventually(lambda: client.job(job_id, brief=True).last_step.step > stopped["last_step"]["step"] + 5)
    client.cancel_job(job_id)
    steps = [step.step for step in client.job(job_id).history]
    assert steps == list(range(len(steps)))
    client.teardown_job(job_id)


def test_faults_are_refused_before_the_queue_and_a_nan_fails_with_its_checkpoint(home, tiny, tmp_path):
    (tmp_path / "rows.csv").write_text("input,output\nHi,Hello\nBye,\n")
    refused = home.json("train", tiny, tmp_path / "rows.csv", "--set", "max_step=5", "--set", "batch_size=0", code=2)
    assert [fault["field"] for fault in refused["error"]["faults"]] == [
        "max_step",
        "batch_size",
        f"{tmp_path}/rows.csv, line 3",
    ]
    spec = ["--set=lora_rank=0", "--set=learning_rate=1", "--set=weight_decay=1000", "--set=checkpoint_every=1"]
    failed = home.json("train", tiny, write_rows(tmp_path / "rows.jsonl", FACTS), *spec, code=1)
    assert failed["status"] == "failed" and failed["attempts"] == 1 and failed["output"] is None
    assert re.search("NaN.*checkpoint after \\d+ steps is kept", failed["error"]["message"])


def test_a_job_that_has_diverged_fails_and_gives_no_model(home, finished_job, tmp_path):
    data = write_rows(tmp_path / "facts.jsonl", FACTS)
    diverging = ["--set=lora_rank=0", "--set=learning_rate=3", "--set=max_steps=4"]
    job = home.json("train", finished_job[1]["job_id"], data, *diverging, code=1)
    assert job["status"] == "failed" and "training has diverged" in job["error"]["message"]
    assert "has no result" in home.run("submit", job["job_id"], code=2).stderr

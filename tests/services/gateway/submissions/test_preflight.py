import json
import os
from datetime import UTC, datetime

import pytest

from greenroom.client.specs import parse_spec
from greenroom.core.io import disk
from greenroom.gateway.submissions import builder
from greenroom.gateway.submissions.preflight import check_model
from greenroom.stores.folder import FolderStore
from greenroom.v1.gateway_pb2 import CreateSubmissionRequest
from greenroom.workers.devices import Device
from tests.support.models import edit_json, save_model


@pytest.fixture
def check(settings):
    def run(folder, spec=None, memory=2**34):
        record = builder.first_version(CreateSubmissionRequest(model=str(folder), spec=parse_spec(spec)[0]))
        faults = check_model(record, settings, [Device("cpu", "", memory)], "")
        return record.submission, [str(fault) for fault in faults]

    return run


def shards(model):
    return sorted(model.glob("*.safetensors"))


def only_pickles(model):
    for path in model.glob("model*"):
        path.unlink()
    (model / "pytorch_model.bin").write_bytes(b"never read")


def config(**changes):
    return lambda model: edit_json(model / "config.json", **changes)


def index(**weight_map):
    return lambda model: edit_json(model / "model.safetensors.index.json", weight_map=weight_map)


DAMAGE = {
    "is missing": lambda model: shards(model)[1].unlink(),
    "is cut off": lambda model: os.truncate(shards(model)[1], shards(model)[1].stat().st_size - 1),
    "Git LFS pointer": lambda model: shards(model)[0].write_text("version https://git-lfs.github.com/spec/v1"),
    "pickles": only_pickles,
    "remote code": config(auto_map={"AutoModelForCausalLM": "modeling_mine.MyModel"}),
    "unknown architecture FooForCausalLM": config(architectures=["FooForCausalLM"], model_type="foo"),
    "unknown architecture LlamaForSequenceClassification": config(architectures=["LlamaForSequenceClassification"]),
    "already quantized (gptq)": config(quantization_config={"quant_method": "gptq"}),
    "lack layer 2": config(num_hidden_layers=3),
    "embeddings only 300": config(vocab_size=300),
    "the weights have 2": config(num_hidden_layers=1),
    "has the shape [96, 64], where config.json says [128, 64]": config(intermediate_size=128),
    "hidden_size": config(hidden_size="wide"),
    "context window of 512": config(max_position_embeddings=512),
    "config.json is not valid JSON": lambda model: (model / "config.json").write_text("{"),
    "config.json is missing": lambda model: (model / "config.json").unlink(),
    "not a safetensors file in the model's own folder": index(a="../other/model.safetensors"),
    "tokenizer.json is missing": lambda model: (model / "tokenizer.json").unlink(),
    "tokenizer's files are damaged": lambda model: (model / "tokenizer.json").write_text("{}"),
    "chat template fails": lambda model: edit_json(model / "tokenizer_config.json", chat_template="{% if %}"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_each_fault_of_a_checkpoint_is_named(check, model, message):
    DAMAGE[message](model)
    record, faults = check(model)
    assert any(message in fault for fault in faults), faults
    assert not record.HasField("model_revision")


def test_all_faults_come_at_once(check, model):
    for message in ("remote code", "is cut off", "context window of 512"):
        DAMAGE[message](model)
    shards(model)[0].unlink()
    spec = {
        "profile": "int3",
        "reward_model": str(model / "acme/judge"),
        "engine": "tgi",
        "generation_params": {"top_p": 0, "best_of": 1000, "stopping_words": [""]},
        "formatter": {"bot_template": "{nmae}"},
    }
    text = "\n".join(check(model, spec)[1])
    for part in (
        "remote code",
        "cut off",
        "missing",
        "512",
        "int3",
        "acme/judge",
        "tgi",
        "top_p",
        "ceiling",
        "words",
        "{nmae}",
    ):
        assert part in text


def test_too_little_memory_and_disk_are_both_reported(check, tiny, monkeypatch):
    monkeypatch.setattr(disk, "free_bytes", lambda path: 1000)
    memory, space = check(tiny, memory=10**8)[1]
    assert "too little memory" in memory and "100.0 MB" in memory
    assert "too little disk" in space and "1.0 kB is free" in space


def test_no_weights_are_read(check, tiny, monkeypatch):
    read, real = [], FolderStore.read
    monkeypatch.setattr(
        FolderStore, "read", lambda self, key, *span: read.append((key, span)) or real(self, key, *span)
    )
    assert check(tiny)[1] == []
    headers = sum(8 + int.from_bytes(path.read_bytes()[:8], "little") for path in shards(tiny))
    assert sum(span[1] for key, span in read if key.endswith(".safetensors")) == headers


@pytest.mark.parametrize(("tied", "count"), [(False, 112_960), (True, 112_960 - 400 * 64)])
def test_parameters_are_counted_once(check, tmp_path, tied, count):
    record, _ = check(save_model(tmp_path / "model", tie_word_embeddings=tied))
    assert (record.model_architecture, record.model_num_parameters) == ("LlamaForCausalLM", count)


def test_an_architecture_that_int8_does_not_support_suggests_profile_none(check, tmp_path):
    folder = save_model(tmp_path / "model", "gpt2")
    assert check(folder)[1] == ["profile: int8 does not support GPT2LMHeadModel; use --profile none"]
    assert check(folder, {"profile": "none"})[1] == []


def test_the_revision_follows_the_weights_and_not_the_logs_beside_them(check, model):
    first = check(model)[0].model_revision
    (model / "train.log").write_text("step 1")
    assert check(model)[0].model_revision == first
    shard = shards(model)[0]
    times = shard.stat().st_atime_ns, shard.stat().st_mtime_ns
    shard.write_bytes(shard.read_bytes()[:-2] + b"\0\0")
    os.utime(shard, ns=times)
    assert check(model)[0].model_revision != first


def test_stopping_words_default_by_the_kind_of_template(check, model):
    def words(spec=None):
        return list(check(model, spec)[0].generation_params.stopping_words)

    assert words() == []
    assert words({"formatter": {}}) == ["\n"]
    assert words({"formatter": {}, "generation_params": {"stopping_words": []}}) == []
    (model / "tokenizer_config.json").write_text(json.dumps({}))
    assert words() == ["\n"]


def test_the_date_is_in_pacific_time():
    assert builder.pacific_date(datetime(2025, 1, 1, 7, 59, tzinfo=UTC)) == "2024-12-31"
    assert builder.pacific_date(datetime(2025, 7, 1, 7, 1, tzinfo=UTC)) == "2025-07-01"

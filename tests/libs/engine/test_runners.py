import json

import pytest
import torch
from transformers import AutoModelForCausalLM

from greenroom.core.errors import BadInput
from greenroom.engine.hf_runner import HfRunner
from greenroom.engine.loading import load_runner
from greenroom.engine.request import Request, SamplingParams
from greenroom.engine.runner import PagedRunner
from tests.support.engines import NO_TEXT, RecordingRunner, run_together
from tests.support.models import edit_json, save_model

LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
CAPS = {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0, "query_pre_attn_scalar": 5}
GEMMA3 = {"sliding_window": 8, "sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
PAGED, HF = PagedRunner, HfRunner
MODELS = {
    "llama": (PAGED, "llama", {}),
    "tied, with biases": (PAGED, "llama", {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True}),
    "llama 3 rope": (PAGED, "llama", {"rope_parameters": {"rope_type": "llama3", "rope_theta": 5e3, **LLAMA3}}),
    "linear rope": (PAGED, "llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 2.0}}),
    "mistral, sliding": (PAGED, "mistral", {"sliding_window": 3, "head_dim": 24}),
    "qwen2, sliding": (PAGED, "qwen2", {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}),
    "qwen3": (PAGED, "qwen3", {}),
    "gemma": (PAGED, "gemma", {}),
    "gemma2, capped": (PAGED, "gemma2", {"sliding_window": 8, **CAPS}),
    "gemma3": (PAGED, "gemma3_text", GEMMA3),
    "gemma3, with vision": (PAGED, "gemma3", GEMMA3),
    "yarn rope": (HF, "llama", {"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, "factor": 2.0}}),
    "gpt2": (HF, "gpt2", {}),
    "mamba": (HF, "mamba", {}),
}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def recording(folder, device="cpu", cache_bytes=2**22):
    return RecordingRunner(load_runner([folder / "model.safetensors"], device, cache_bytes))


def request_of(prompt, tokens=4, replies=3, **options):
    return Request(list(prompt), SamplingParams(tokens, replies, seed=0), NO_TEXT, **options)


@torch.inference_mode()
def assert_as_transformers(runner, folder, tolerance=1e-4):
    source = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    assert runner.logits
    for tokens, row in runner.logits:
        torch.testing.assert_close(row, source(torch.tensor([tokens])).logits[0, -1], atol=tolerance, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODELS)
def test_each_reply_of_a_batch_gets_the_logits_that_transformers_gives_it_alone(name, device, tmp_path):
    kind, model_type, changes = MODELS[name]
    runner = recording(folder := save_model(tmp_path, model_type, **changes), device)
    early = request_of(range(10, 30), tokens=6)
    early.end_ids = set(range(0, 400, 3))  # its replies stop at different times, and the others go on
    run_together(runner, early, request_of(range(100, 170)), request_of([5], replies=1), chunk_tokens=24)

    assert isinstance(runner._runner, kind) and len({len(reply.token_ids) for reply in early.sequences}) > 1
    assert_as_transformers(runner, folder, 1e-4 if device == "cpu" else 0.15)


@pytest.mark.parametrize(
    ("model_type", "older"),
    [
        ("gemma", {"hidden_act": "gelu"}),
        ("gemma2", {"sliding_window": 8}),
        ("gemma3_text", {"sliding_window": 8, "sliding_window_pattern": 2, "rope_local_base_freq": 50.0}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1, "rope_theta": 100.0}),
    ],
)
def test_configs_of_transformers_4_are_read_as_transformers_reads_them(model_type, older, tmp_path):
    path = save_model(tmp_path, model_type) / "config.json"
    newer = ("layer_types", "rope_parameters", "query_pre_attn_scalar", "final_logit_softcapping", "hidden_activation")
    path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k not in newer} | older))
    run_together(runner := recording(tmp_path), request_of(range(10, 30), tokens=2))
    assert isinstance(runner._runner, PAGED)
    assert_as_transformers(runner, tmp_path)


def test_prefill_runs_once_in_chunks_alongside_decoding(tmp_path):
    run_together(
        runner := recording(save_model(tmp_path)),
        request_of(range(10), 4, 8),
        request_of(range(50, 100), 2, 2),
        chunk_tokens=20,
    )
    assert runner.rows == [10 + 10, 8 + 20, 8 + 20, 8 + 2]


@pytest.mark.parametrize("device", DEVICES)
def test_the_next_turn_computes_only_what_is_new(device, tmp_path):
    runner, first = recording(save_model(tmp_path), device), list(range(150))
    turns = [
        request_of(first),
        request_of([*first, 7, 8, 9]),
        request_of([*first[:70], 1, 2]),
        request_of(first),
        request_of(first, uses_cache=False),
    ]
    for request in turns:
        run_together(runner, request)
    assert [request.cached for request in turns] == [0, 150, 70, 149, 0]
    assert runner.rows[::4] == [150, 3, 2, 1, 150]
    assert_as_transformers(runner, tmp_path, 1e-4 if device == "cpu" else 0.15)


def test_requests_wait_for_room_and_one_larger_than_the_cache_runs_alone(tmp_path):
    page = 2 * 2 * 64 * (16 + 64) * 4  # at most: layers, heads, tokens, a key and a padded value, float32
    runner = recording(save_model(tmp_path), cache_bytes=5 * page)
    small = [request_of(range(start, start + 70), replies=2) for start in range(3)]
    run_together(runner, *small, request_of(range(300), tokens=3, replies=12), request_of(range(9)))
    assert runner._runner._kv_cache.bytes <= 5 * page
    assert_as_transformers(runner, tmp_path)


def test_a_request_that_the_device_has_no_room_for_is_refused(tmp_path):
    runner = load_runner([save_model(tmp_path) / "model.safetensors"], "cpu", 2**20, max_bytes=2**22)
    with pytest.raises(BadInput, match="too large for this device"):
        run_together(runner, request_of([1], tokens=2048, replies=64))


def test_replies_longer_than_a_page_get_the_right_logits(tmp_path):
    run_together(runner := recording(save_model(tmp_path)), request_of(range(63), tokens=70, replies=2))
    runner.logits = runner.logits[-16:]
    assert_as_transformers(runner, tmp_path)


@pytest.mark.parametrize(("model_type", "key"), [("llama", "num_hidden_layers"), ("gpt2", "n_layer")])
def test_missing_tensors_are_refused(model_type, key, tmp_path):
    edit_json(save_model(tmp_path, model_type) / "config.json", **{key: 3})
    with pytest.raises(BadInput, match="the weights lack"):
        recording(tmp_path)

from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForCausalLM

from greenroom.core.errors import BadInput
from greenroom.engine import runner as runners
from greenroom.engine.loading import load_runner
from greenroom.engine.plain import PlainRunner
from greenroom.engine.request import Request, Sampling
from tests.support.models import edit_json, save_model

NO_TEXT = SimpleNamespace(control_ids={}, end_ids=set(), decode=lambda *_: "")
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
FAST, PLAIN = runners.FastRunner, PlainRunner
MODELS = {
    "llama": (FAST, "llama", {}),
    "tied, with biases": (FAST, "llama", {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True}),
    "llama 3 rope": (FAST, "llama", {"rope_parameters": {"rope_type": "llama3", "rope_theta": 5e3, **LLAMA3}}),
    "linear rope": (FAST, "llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 2.0}}),
    "mistral, sliding": (FAST, "mistral", {"sliding_window": 8, "head_dim": 24}),
    "qwen2": (FAST, "qwen2", {}),
    "qwen3": (FAST, "qwen3", {}),
    "yarn rope": (PLAIN, "llama", {"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, "factor": 2.0}}),
    "gemma2, sliding": (PLAIN, "gemma2", {"sliding_window": 8, "attn_logit_softcapping": None}),
    "gpt2": (PLAIN, "gpt2", {}),
    "mamba": (PLAIN, "mamba", {}),
}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODELS)
@torch.inference_mode()
def test_each_reply_gets_the_logits_that_transformers_gives_it_alone(name, device, tmp_path, monkeypatch):
    kind, model_type, changes = MODELS[name]
    monkeypatch.setattr(runners, "PREFILL_TOKENS", 12)
    folder = save_model(tmp_path, model_type, **changes)
    runner = load_runner([folder / "model.safetensors"], device)
    source = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    request = Request(list(range(10, 30)), Sampling(6, best_of=3), NO_TEXT)

    assert isinstance(runner, kind)
    for step, logits in enumerate(runner.run(request)):
        for sequence, row in zip(request.active, logits, strict=True):
            expected = source(torch.tensor([request.prompt + sequence.token_ids])).logits[0, -1]
            torch.testing.assert_close(row.float().cpu(), expected, atol=1e-4 if device == "cpu" else 0.15, rtol=0)
            request.append(sequence, 40 + 7 * step + sequence.index, 0.0)
        request.sequences[0].finished |= step == 2  # the others go on without it
    assert [len(sequence.token_ids) for sequence in request.sequences] == [3, 6, 6]


def test_the_prompt_is_computed_once(tmp_path):
    runner = load_runner([save_model(tmp_path) / "model.safetensors"], "cpu")
    layers, rows = runner.decoder._layers, []
    first = layers[0]
    layers[0] = lambda x, *rest: rows.append(len(x)) or first(x, *rest)
    request = Request(list(range(50)), Sampling(3, best_of=8), NO_TEXT)
    for _ in runner.run(request):
        for sequence in request.active:
            request.append(sequence, 9, 0.0)
    assert rows == [50, 8, 8]


@pytest.mark.parametrize(("model_type", "key"), [("llama", "num_hidden_layers"), ("gpt2", "n_layer")])
def test_missing_tensors_are_never_made_up(model_type, key, tmp_path):
    edit_json(save_model(tmp_path, model_type) / "config.json", **{key: 3})
    with pytest.raises(BadInput, match="the weights lack"):
        load_runner([tmp_path / "model.safetensors"], "cpu")

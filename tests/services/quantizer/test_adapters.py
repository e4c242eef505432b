import peft
import pytest
import torch
from transformers import AutoModelForCausalLM

from greenroom.core.errors import BadInput, WrongState
from greenroom.stores.open_source import open_source
from tests.support.models import edit_json, save_model, tensors


def save_adapter(base, folder, **options):
    """Returns the weights that PEFT itself merges."""
    torch.manual_seed(0)
    config = peft.LoraConfig(**{"r": 4, "lora_alpha": 12, "target_modules": "all-linear"} | options)
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32), config)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model.merge_and_unload().state_dict()


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("llama", {}),
        ("llama", {"use_rslora": True, "rank_pattern": {"v_proj": 2}, "alpha_pattern": {"layers.1.mlp.up_proj": 3}}),
        ("llama", {"target_modules": ["embed_tokens", "q_proj"], "modules_to_save": ["lm_head"]}),
        ("gpt2", {"target_modules": ["c_attn"], "fan_in_fan_out": True}),
    ],
    ids=str,
)
def test_an_adapter_is_merged_as_peft_merges_it(quantize, tmp_path, model_type, options):
    base = save_model(tmp_path / "base", model_type, dtype=torch.float32)
    expected = save_adapter(base, tmp_path / "adapter", **options)
    merged = tensors(out := quantize(tmp_path / "adapter", "none"))
    assert merged.keys() == tensors(base).keys() and not (out / "adapter_config.json").exists()
    torch.testing.assert_close(merged, {name: expected[name] for name in merged})


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("model_type", "tied", "options"),
    [
        ("llama", False, {"init_lora_weights": "pissa"}),
        ("llama", False, {"init_lora_weights": "olora", "use_rslora": True}),
        ("llama", False, {"init_lora_weights": "pissa", "target_modules": ["q_proj", "lm_head"]}),
        ("llama", True, {"init_lora_weights": "olora", "target_modules": ["q_proj", "lm_head"]}),
        ("gpt2", True, {"init_lora_weights": "olora", "target_modules": ["c_fc"], "fan_in_fan_out": True}),
        ("llama", True, {"target_modules": ["q_proj", "embed_tokens"]}),
        ("llama", True, {"target_modules": ["q_proj", "lm_head"]}),
        ("llama", True, {"target_modules": ["embed_tokens", "lm_head"]}),
        ("llama", True, {"modules_to_save": ["embed_tokens"]}),
        ("llama", True, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        ("llama", True, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
        ("llama", True, {"target_modules": ["q_proj", "embed_tokens"], "ensure_weight_tying": True}),
        ("gemma", True, {"modules_to_save": ["lm_head"]}),
    ],
    ids=str,
)
def test_the_merged_model_has_the_logits_of_the_adapter_as_peft_loads_it(quantize, tmp_path, model_type, tied, options):
    base = save_model(tmp_path / "base", model_type, dtype=torch.float32, tie_word_embeddings=tied)
    save_adapter(base, tmp_path / "adapter", **options)
    theirs = peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), tmp_path / "adapter")
    out, tokens = quantize(tmp_path / "adapter", "none"), torch.arange(5, 53)[None]
    ours = AutoModelForCausalLM.from_pretrained(out)
    torch.testing.assert_close(ours(tokens).logits, theirs(tokens).logits, atol=2e-3, rtol=0)
    assert ours.config.tie_word_embeddings == ("lm_head.weight" not in tensors(out))  # other servers rely on the flag


def test_the_receipt_compares_with_the_merged_model(quantize, tiny, tmp_path):
    save_adapter(tiny, tmp_path / "adapter")
    merged = quantize(tmp_path / "adapter", "none", "merged")
    direct, receipt = quantize(tmp_path / "adapter", measure=True), quantize.receipt
    torch.testing.assert_close(tensors(direct), tensors(quantize(merged, out="second", measure=True)), atol=0, rtol=0)
    assert receipt.kl == pytest.approx(quantize.receipt.kl)


def test_the_revision_pins_the_base_too(model, tmp_path, settings):
    save_adapter(model, adapter := tmp_path / "adapter")
    revision = open_source(str(adapter), "", settings).revision
    (model / "config.json").touch()
    with pytest.raises(WrongState, match="has changed"):
        open_source(str(adapter), revision, settings)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"init_lora_weights": "loftq"}, "loftq"),
        ({"init_lora_weights": "corda"}, "corda"),
        ({"init_lora_weights": "pissa_niter_4"}, "pissa_niter_4"),
        ({"use_qalora": True}, "use_qalora"),
        ({"peft_type": "IA3"}, "only LORA"),
        ({"base_model_name_or_path": None}, "names no base"),
        ({"base_model_name_or_path": "wider"}, "does not fit"),
    ],
)
def test_what_cannot_be_merged_is_refused_by_name(quantize, tiny, tmp_path, changes, message):
    save_model(tmp_path / "wider", intermediate_size=128)
    save_adapter(tiny, tmp_path / "adapter")
    edit_json(tmp_path / "adapter/adapter_config.json", **changes)
    with pytest.raises(BadInput, match=message):
        quantize(tmp_path / "adapter")

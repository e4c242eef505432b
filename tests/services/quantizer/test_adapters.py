import peft
import pytest
import torch
from transformers import AutoModelForCausalLM

from greenroom.core.errors import BadInput, WrongState
from greenroom.stores.source import open_source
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

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from greenroom.core.errors import BadInput, WrongState
from greenroom.engine.loading import load_runner
from greenroom.engine.request import Request, Sampling
from greenroom.formats.families import QUANTIZABLE
from greenroom.kernels import reference
from greenroom.prompts.tokenizer import Tokenizer
from greenroom.quantizer import plan
from greenroom.quantizer.folder import quantize_to_folder
from greenroom.stores.source import open_source
from tests.support.models import save_model

PROMPT = list(range(10, 40))


@pytest.fixture
def quantize(settings, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # restores what the quantizer sets

    def run(folder, profile="int8", out="out", report=lambda *_: None):
        small = settings.model_copy(update={"shard_bytes": 40_000})
        quantize_to_folder(open_source(str(folder), "", small), profile, tmp_path / out, small, report)
        return tmp_path / out

    return run


def tensors(folder):
    return {name: tensor for path in folder.glob("*.safetensors") for name, tensor in load_file(path).items()}


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [
        *((model_type, {}) for model_type in QUANTIZABLE),
        ("llama", {"tie_word_embeddings": True, "dtype": torch.float16}),
        ("llama", {"intermediate_size": 97, "dtype": torch.float32}),
    ],
    ids=str,
)
@torch.inference_mode()
def test_transformers_and_the_engine_load_the_output(quantize, settings, tmp_path, model_type, changes):
    source = save_model(tmp_path / "source", model_type, **changes)
    out = quantize(source)
    loaded, report = AutoModelForCausalLM.from_pretrained(out, dtype=torch.float32, output_loading_info=True)
    expected = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)(torch.tensor([PROMPT])).logits[0, -1]
    request = Request(PROMPT, Sampling(1), Tokenizer(open_source(str(out), "", settings)))
    served = next(load_runner(sorted(out.glob("*.safetensors")), "cpu").run(request))[0]

    assert not any(report.values()), report
    assert 0 < (loaded(torch.tensor([PROMPT])).logits[0, -1] - expected).norm() < 0.05 * expected.norm()
    assert 0 < (served - expected).norm() < 0.1 * expected.norm()


def test_every_tensor_is_the_references_or_untouched(quantize, tiny):
    before, after = tensors(tiny), tensors(out := quantize(tiny))
    for name, weight in before.items():
        if "_proj" in name:
            packed, scale = reference.quantize_int8(weight)
            assert torch.equal(after[f"{name}_packed"], packed) and torch.equal(after[f"{name}_scale"], scale)
        else:
            assert torch.equal(after[name], weight)
    assert json.loads((out / "model.safetensors.index.json").read_text())["weight_map"].keys() == after.keys()


def test_profile_none_changes_nothing_and_int8_passes_through(quantize, tiny):
    torch.testing.assert_close(tensors(quantize(tiny, "none", "same")), tensors(tiny), atol=0, rtol=0)
    once = quantize(tiny, out="once")
    torch.testing.assert_close(tensors(quantize(once, out="twice")), tensors(once), atol=0, rtol=0)


def test_an_interrupted_run_goes_on_from_its_last_shard(quantize, tiny):
    whole, resumed = [], []
    expected = files(quantize(tiny, out="whole", report=lambda _, done, total: whole.append(done)))

    def interrupt(_, done, total):
        if done > 0.8 * total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quantize(tiny, report=interrupt)
    assert files(quantize(tiny, report=lambda _, done, total: resumed.append(done))) == expected
    assert resumed[0] > 0.5 * whole[-1]


@pytest.mark.parametrize("name", ["model.layers.1.mlp.up_proj.weight", "model.norm.weight"])
def test_nan_is_refused_by_its_tensors_name(quantize, tmp_path, name):
    weights = load_file(path := save_model(tmp_path / "source") / "model.safetensors")
    weights[name].view(-1)[5] = torch.nan
    save_file({key: value.clone() for key, value in weights.items()}, path)
    with pytest.raises(BadInput, match=name):
        quantize(path.parent)
    assert files(tmp_path / "out") == {}


def test_a_folder_that_changes_midway_fails_and_nothing_read_from_it_is_kept(quantize, model, tmp_path):
    with pytest.raises(WrongState, match="has changed"):
        quantize(model, report=lambda *_: (model / "config.json").touch())
    assert not [*(tmp_path / "out").rglob("*.safetensors*")]


def test_a_folder_with_files_is_never_written_to(quantize, model):
    before = files(model)
    with pytest.raises(BadInput, match="not an empty folder"):
        quantize(model, out=model)
    assert files(model) == before


def test_the_key_is_the_content_wherever_it_lies(settings, tiny, tmp_path):
    def content(folder):
        return plan.content_of(plan.checked(open_source(str(folder), "", settings), "int8")[0])

    other = save_model(tmp_path / "other", seed=1, shard_size="60KB")
    assert content(tiny) == content(shutil.copytree(tiny, tmp_path / "copy")) != content(other)

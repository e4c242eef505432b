import json
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import transformers
import yaml
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from greenroom.cli.merge_recipe import recipe_of
from greenroom.core.errors import BadInput
from greenroom.formats.recipe import parse_recipe
from greenroom.formats.tensors import Tensor
from greenroom.stores.open_source import open_source
from greenroom.trainer.inputs import read_model
from greenroom.trainer.merging import methods, tensor_merge
from greenroom.trainer.merging.plan import MergeInput, TensorPlan, plan
from greenroom.trainer.merging.run import write_merge
from tests.support.mesh import program
from tests.support.models import CHATML, edit_json, save_model, save_tokenizer, tensors

GRADIENTS = [{"filter": "self_attn", "value": [0, 0.5, 1]}, {"filter": "mlp", "value": [1, 0.2]}, {"value": 0.3}]
BOTH = [
    {"model": "A", "parameters": {"weight": [0.7, 0.2], "density": 0.6}},
    {"model": "B", "parameters": {"weight": 0.5}},
]
RECIPES = {
    "linear": {"models": BOTH},
    "slerp": {
        "base_model": "B",
        "slices": [{"sources": [{"model": name, "layer_range": [0, 3]} for name in "AB"]}],
        "parameters": {"t": GRADIENTS},
    },
    "task_arithmetic": {
        "base_model": "BASE",
        "slices": [
            {"sources": [{"model": name, "layer_range": layers} for name in ("BASE", "A", "B")]}
            for layers in ([0, 2], [1, 3])
        ],
        "parameters": {"weight": GRADIENTS, "lambda": 0.5},
    },
    "ties": {"base_model": "BASE", "models": BOTH, "parameters": {"density": 0.3, "int8_mask": True}},
    "dare_ties": {"base_model": "BASE", "models": [BOTH[1], {"model": "A"}], "parameters": {"weight": -0.4}},
    "dare_linear": {"base_model": "BASE", "models": BOTH[1:], "parameters": {"normalize": True}},
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("variants")
    options = {"num_hidden_layers": 3, "dtype": torch.float32}
    return {name: save_model(root / name, seed=seed, **options) for seed, name in enumerate(("BASE", "A", "B"))}


def merged(document, out, settings):
    recipe = parse_recipe(document)
    models = {name: read_model(open_source(name, "", settings), True) for name in recipe.model_names}
    write_merge(plan(recipe, models), models, out, 150_000, lambda *_: None, lambda: None)
    return tensors(out)


def merge_deltas(method, deltas, weights, density, **parameters):
    stored = [np.array(values, np.float32).view(np.uint32) for values in ([0] * len(deltas[0]), *deltas)]
    inputs = [MergeInput("", Tensor("", "F32", ()), {"weight": weight, "density": density}) for weight in (0, *weights)]
    recipe = TensorPlan(inputs, {"lambda": 1.0, "normalize": 0, "rescale": 0} | parameters)
    return tensor_merge.merge_tensor(method, recipe, stored, "F32", [0]).view(np.float32)


@pytest.mark.parametrize(("weights", "expected"), [((1, 1), [3, 5, 0, 0]), ((3, 1), [3.5, -3, 0, 0])])
def test_the_worked_ties_values(weights, expected):
    assert merge_deltas("ties", [(4, -3, 1, 0.5), (2, 5, -0.1, -1)], weights, 0.5, normalize=1).tolist() == expected


def test_a_sum_of_zero_elects_the_positive_sign():
    assert merge_deltas("ties", [(2,), (-2,)], (1, 1), 1, normalize=1).tolist() == [2]


def test_dare_drops_at_random_and_keeps_the_l1_norm():
    delta = np.random.default_rng(0).normal(size=200_000).astype(np.float32)
    result = merge_deltas("dare_linear", [delta], (1,), 0.3, rescale=1)
    kept = result != 0
    assert kept.mean() == pytest.approx(0.3, abs=0.005) and abs(result).sum() == pytest.approx(abs(delta).sum(), 1e-5)
    assert np.ptp(result[kept] / delta[kept]) < 1e-5 and abs(delta[kept]).mean() == pytest.approx(0.8, abs=0.01)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=60), st.floats(0, 0.999), st.integers(1, 80))
def test_exactly_the_largest_fraction_is_kept_however_poor_the_sample(sizes, density, sample):
    expected = sorted(range(len(sizes)), key=lambda at: -sizes[at])[: int(density * len(sizes))]
    with mock.patch.object(methods, "SAMPLE", sample):
        assert np.flatnonzero(methods.largest(np.array(sizes, np.float32), density)).tolist() == sorted(expected)


@pytest.fixture(scope="module")
def by_mergekit(folders, tmp_path_factory):
    """A folder with each recipe and its result. One process makes them all, since mergekit takes long to import."""
    root, python = tmp_path_factory.mktemp("mergekit"), Path(program("mergekit-yaml")).resolve().with_name("python")
    for method, recipe in RECIPES.items():
        text = json.dumps(recipe | {"merge_method": method, "dtype": "float32"})
        for name, folder in folders.items():
            text = text.replace(f'"{name}"', json.dumps(str(folder)))
        (root / f"{method}.yaml").write_text(yaml.safe_dump(json.loads(text)))
    script = (
        "import sys; from mergekit.scripts.run_yaml import main\n"
        "for name in sys.argv[1:]: main([f'{name}.yaml', name, '--no-write-model-card'], standalone_mode=False)"
    )
    subprocess.run([python, "-c", script, *RECIPES], cwd=root, check=True, capture_output=True)
    return root


@pytest.mark.parametrize("method", RECIPES)
def test_each_method_agrees_with_mergekit(method, by_mergekit, tmp_path, settings, monkeypatch):
    monkeypatch.setattr(tensor_merge, "BLOCK", 1000)
    ours = merged(recipe_of([str(by_mergekit / f"{method}.yaml")], None, None, None, []), tmp_path / "ours", settings)
    torch.testing.assert_close(ours, tensors(by_mergekit / method), rtol=1e-5, atol=1e-6)
    model, report = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "ours", output_loading_info=True)
    assert not any(report.values()) and len(model.model.layers) == 3 + (method == "task_arithmetic")


def test_flags_give_a_weight_to_each_model_and_the_result_has_the_bases_type(folders, tiny, tmp_path, settings):
    other = save_model(tmp_path / "other", seed=5, dtype=torch.float32)
    ours = merged(recipe_of([str(tiny), str(other)], "Linear", None, None, ["weights=3,1"]), tmp_path / "out", settings)
    first, second = tensors(tiny), tensors(other)
    torch.testing.assert_close(
        ours, {name: (0.75 * first[name].float() + 0.25 * second[name]).bfloat16() for name in first}
    )


def test_other_shapes_vocabularies_and_broken_weights_are_refused_by_name(tiny, model, tmp_path, settings):
    def refusal(other):
        with pytest.raises(BadInput) as raised:
            merged(recipe_of([str(tiny), str(other)], "slerp", None, None, []), tmp_path / "out", settings)
        assert raised.value.faults[0].field == str(other)
        return str(raised.value)

    assert "down_proj.weight has the shape [64, 32]" in refusal(save_model(tmp_path / "narrow", intermediate_size=32))
    assert "it has model.layers.2." in refusal(save_model(tmp_path / "deep", num_hidden_layers=3))
    assert "its vocabulary differs" in refusal(save_tokenizer(model, style="pieces"))
    weights = tensors(broken := save_model(tmp_path / "broken"))
    weights["model.norm.weight"][3] = torch.nan
    save_file(weights, broken / "model.safetensors")
    assert "model.norm.weight holds NaN" in refusal(broken)


@pytest.mark.parametrize(
    ("method", "base", "changes", "problem"),
    [
        ("ties", None, [], "name one \\(--base\\)"),
        ("ties", "BASE", ["density=1.5"], "from 0 to 1"),
        ("ties", "BASE", ["denisty=0.5"], "did you mean density"),
        ("ties", "BASE", ["weights=[1,2,3]"], "3 values were given for 2 models"),
        ("slerp", "BASE", [], "takes two models"),
        ("linear", None, ["weights=[1,-1]"], "sums to 0"),
        ("linear", None, ["dtype=int8"], "dtype"),
        ("average", None, [], "merge_method"),
    ],
)
def test_a_faulty_recipe_names_its_fault(method, base, changes, problem, folders, tmp_path, settings):
    with pytest.raises(BadInput, match=problem):
        names = [str(folders[name]) for name in "AB"]
        merged(recipe_of(names, method, base and str(folders[base]), None, changes), tmp_path / "out", settings)


@pytest.mark.parametrize("other_is_tied", [False, True])
def test_a_stored_head_is_merged_whatever_the_config_says_of_it(tmp_path, settings, other_is_tied):
    first = save_model(tmp_path / "first", dtype=torch.float32)
    other = save_model(tmp_path / "other", seed=1, dtype=torch.float32, tie_word_embeddings=other_is_tied)
    for folder in (first, other):
        edit_json(folder / "config.json", tie_word_embeddings=True)
    result = merged(
        {"merge_method": "linear", "models": [{"model": str(other)}, {"model": str(first)}]}, tmp_path / "out", settings
    )
    theirs = tensors(other)["model.embed_tokens.weight" if other_is_tied else "lm_head.weight"]
    torch.testing.assert_close(result["lm_head.weight"], (tensors(first)["lm_head.weight"] + theirs) / 2)
    assert json.loads((tmp_path / "out/config.json").read_text())["tie_word_embeddings"] is False


def test_chat_template_auto_takes_the_most_common_one(folders, tmp_path, settings):
    base = save_tokenizer(shutil.copytree(folders["BASE"], tmp_path / "base"), "{{ messages[-1].content }}")
    recipe = {
        "merge_method": "ties",
        "base_model": str(base),
        "models": [{"model": str(folders[name])} for name in "AB"],
    }
    merged(recipe | {"chat_template": "auto"}, tmp_path / "out", settings)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "out").chat_template == CHATML

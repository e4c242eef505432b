import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from greenroom.core.errors import BadInput, WrongState
from greenroom.formats.checkpoint import content_hash, inspect
from greenroom.kernels import reference
from greenroom.kernels.scheme import FP8, INT4, INT8, Scheme
from greenroom.quantizer import plan, shards
from greenroom.quantizer import quantize as quantizing
from greenroom.quantizer.quantize import Job
from greenroom.stores.open_source import open_source
from greenroom.stores.open_store import open_store
from tests.support.models import save_model, tensors


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("profile", "scheme"), [("int8", Scheme(INT8)), ("s0", Scheme(FP8)), ("int4", Scheme(INT4, 32))]
)
def test_every_tensor_is_quantized_as_the_reference_does_or_unchanged(quantize, tiny, monkeypatch, profile, scheme):
    monkeypatch.setattr(shards, "CPU_BLOCK_BYTES", 1000)
    before, after = tensors(tiny), tensors(out := quantize(tiny, profile))
    for name, weight in before.items():
        if "_proj" in name:
            codes, scales = reference.quantize(weight, scheme)
            assert torch.equal(after.get(f"{name}_packed", after.get(name)).view(torch.uint8), codes)
            assert torch.equal(after[f"{name}_scale"], scales)
        else:
            assert torch.equal(after[name], weight)
    assert json.loads((out / "model.safetensors.index.json").read_text())["weight_map"].keys() == after.keys()


def test_profile_none_changes_nothing(quantize, tiny):
    torch.testing.assert_close(tensors(quantize(tiny, "none")), tensors(tiny), atol=0, rtol=0)


@pytest.mark.parametrize("profile", ["int8", "fp8", "int4"])
def test_a_quantized_checkpoint_is_accepted_only_at_its_own_profile(quantize, tiny, settings, profile):
    once = quantize(tiny, profile, "once")
    assert inspect(open_source(str(once), "", settings)).parameters == 112_960
    twice = tensors(quantize(once, profile, "twice", measure=True))
    assert all(torch.equal(twice[name].view(torch.uint8), t.view(torch.uint8)) for name, t in tensors(once).items())
    assert not quantize.receipt.HasField("kl")
    with pytest.raises(BadInput, match=f"already quantized .* use --profile {profile}"):
        quantize(once, "none")


def test_an_interrupted_run_resumes_after_its_last_shard(quantize, tiny):
    complete, resumed = [], []
    expected = files(quantize(tiny, out="whole", report=lambda _, done, total: complete.append(done)))

    def interrupt(_, done, total):
        if done > 0.95 * total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quantize(tiny, report=interrupt)
    assert files(quantize(tiny, report=lambda _, done, total: resumed.append(done))) == expected
    assert 0 < len(resumed) < len(complete)


def test_a_worker_with_another_disk_resumes_after_the_last_stored_shard(tiny, settings, s3, tmp_path):
    settings = settings.model_copy(update=s3 | {"shard_bytes": 40_000, "threads": 1})
    checkpoint, (profile,) = plan.validate(open_source(str(tiny), "", settings), "int8")

    def run(draft, disk, stop_at=1.0):
        def report(_, done, total):
            if done > stop_at * total:
                raise KeyboardInterrupt
            steps.append(done)

        steps, target = [], f"{settings.store}/{draft}"
        job = Job(checkpoint, profile, target, tmp_path / disk, "cpu", measure=False, shared_journal=f"{target}/notes")
        return quantizing.quantize(job, settings, report)[0], len(steps)

    expected, complete = run("whole", "first")
    with pytest.raises(KeyboardInterrupt):
        run("resumed", "second", stop_at=0.9)
    made, rest = run("resumed", "third")
    assert made == expected and 0 < rest < complete / 2
    assert all(open_store(settings.store, settings).sha256(f"resumed/{file.path}") == file.sha256 for file in made)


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


def test_the_content_hash_does_not_depend_on_the_location(settings, tiny, tmp_path):
    def content(folder):
        return content_hash(plan.validate(open_source(str(folder), "", settings), "int8")[0])

    other = save_model(tmp_path / "other", seed=1, shard_size="60KB")
    assert content(tiny) == content(shutil.copytree(tiny, tmp_path / "copy")) != content(other)

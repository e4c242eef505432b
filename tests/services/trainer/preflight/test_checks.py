import hashlib
import re
import shutil
import types

import pytest

from greenroom.core.errors import BadInput
from greenroom.formats.checkpoint import Checkpoint
from greenroom.formats.config import ModelConfig
from greenroom.formats.tensors import Tensor
from greenroom.trainer.inputs import Inputs
from greenroom.trainer.preflight.memory import MemoryEstimate, memory_faults
from greenroom.trainer.specs import with_defaults
from greenroom.v1.job_pb2 import TrainSpec, Worker
from tests.support.models import save_model
from tests.support.training import FACTS, PAIRS, checked


def test_a_job_id_depends_only_on_what_decides_the_result(tiny, settings, tmp_path):
    def job_id(model=tiny, rows=FACTS, **spec):
        return checked(model, rows, settings, **spec).order.job.job_id

    same = [
        job_id(),
        job_id(method="SFT", seed=0, max_steps=100, beta=3),
        job_id(epochs=100, micro_batch_tokens=7, gradient_checkpointing=True),
        job_id(
            shutil.copytree(tiny, tmp_path / "copy"),
            [{"OUTPUT": row["output"], "input": row["input"]} for row in FACTS],
        ),
    ]
    others = [
        job_id(seed=1),
        job_id(rows=FACTS[1:]),
        job_id(formatter={}),
        job_id(save_model(tmp_path / "other", seed=1)),
    ]
    assert len({*same}) == 1 and len({*same, *others}) == 5 and re.fullmatch("[0-9a-f]{64}", same[0])


def test_equal_jobs_of_two_developers_differ_only_on_a_mesh_with_tokens(settings):
    open_mesh = Inputs(settings, "", {}, None)
    closed_mesh = open_mesh._replace(settings=settings.model_copy(update={"service_token": "the-service-token"}))
    assert open_mesh.job_id("ada", "job") == open_mesh.job_id("bob", "job") == hashlib.sha256(b"3:job").hexdigest()
    assert closed_mesh.job_id("ada", "job") == hashlib.sha256(b"3:job3:ada").hexdigest()
    assert closed_mesh.job_id("bob", "job") == hashlib.sha256(b"3:job3:bob").hexdigest()


def test_the_faults_of_the_spec_the_model_and_the_data_come_together(model, settings):
    (model / "tokenizer.json").unlink()
    with pytest.raises(BadInput) as raised:
        checked(model, [{"input": "Hi"}], settings, method="ppo", batch_size=0, max_length=9999)
    fields = {"method", "batch_size", "max_length", "model", "rows.jsonl, line 1"}
    assert {fault.field for fault in raised.value.faults} == fields


def test_default_learning_rates_suit_the_method(tiny, settings):
    def rate(**spec):
        return checked(tiny, PAIRS, settings, **spec).order.job.spec.learning_rate

    assert rate(method="simpo", lora_rank=0) == 8e-7 < rate(method="dpo", lora_rank=0) < rate(method="dpo") < rate()
    assert rate() == 2e-4


def mistral_24b():
    shapes = {"q": (4096, 5120), "k": (1024, 5120), "v": (1024, 5120), "o": (5120, 4096)}
    shapes |= {"gate": (32768, 5120), "up": (32768, 5120), "down": (5120, 32768)}
    tensors = [Tensor(f"model.layers.{n}.{k}_proj.weight", "BF16", s) for n in range(40) for k, s in shapes.items()]
    tensors += [Tensor(name, "BF16", (131072, 5120)) for name in ("model.embed_tokens.weight", "lm_head.weight")]
    sizes = {"num_hidden_layers": 40, "hidden_size": 5120, "intermediate_size": 32768, "vocab_size": 131072}
    config = ModelConfig.model_validate(sizes | {"model_type": "mistral"})
    return MemoryEstimate(Checkpoint(types.SimpleNamespace(), config=config, tensors=tensors), longest=2048)


@pytest.mark.parametrize(
    ("gigabytes", "count", "spec", "advice"),
    [
        (43, 1, {}, "--set gradient_checkpointing=true --set base_profile=int8"),
        (28, 1, {}, "--set gradient_checkpointing=true --set base_profile=int4"),
        (43, 1, {"lora_rank": 0}, "--set gradient_checkpointing=true --set lora_rank=16 --set base_profile=int8"),
        (76, 8, {"lora_rank": 0}, "--set gradient_checkpointing=true --set devices=8 --set parallelism=fsdp"),
        (8, 1, {}, "no settings make this model fit"),
        (76, 2, {"devices": 4}, "no worker has more than 2"),
    ],
)
def test_a_24b_model_that_does_not_fit_is_told_what_does(gigabytes, count, spec, advice):
    cards = [[Worker.Device(name=f"cuda:{n}", memory_bytes=int(gigabytes * 1e9)) for n in range(count)]]
    (fault,) = memory_faults(mistral_24b(), with_defaults(TrainSpec(**spec)), cards, can_quantize=True)
    assert fault.description.endswith(advice)

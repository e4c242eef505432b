import json
import math

import pytest
import torch
import transformers

from greenroom.core.errors import OutOfMemory, WrongState
from greenroom.engine.rewards import RewardClassifier
from greenroom.quantizer.folder import quantize_to_folder
from greenroom.stores.open_source import open_source
from greenroom.trainer.training import logprobs, run, train_state
from greenroom.trainer.training.output import write_output
from greenroom.trainer.training.packing import PackedBatch
from greenroom.v1.submission_pb2 import Spec, Step
from tests.support.models import save_classifier, save_model, tensors
from tests.support.training import FACTS, PAIRS, Run

ONE_STEP = {"max_steps": 1, "max_gradient_norm": 0}
FAMILIES = {
    "llama": {},
    "mistral": {"sliding_window": 9},
    "qwen3": {},
    "gemma2": {"sliding_window": 9, "attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0},
    "gemma3": {"sliding_window": 9},
    "granite": {"logits_scaling": 4.0},
    "phi3": {},
    "qwen3_moe": {},
    "gpt2": {},
}


def load_hf(folder, kind=transformers.AutoModelForCausalLM):
    return kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


def unpacked_logprobs(model, examples):
    """Each sequence's summed target logprobs, from a forward pass of its own."""
    sums = []
    for ids, is_target in (sequence for index in range(len(examples.bounds)) for sequence in examples.sequences(index)):
        ids = torch.tensor(ids).long()
        values = model(input_ids=ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
        sums.append(values[torch.tensor(is_target[1:])].sum())
    return torch.stack(sums)


def scores(job):
    return job.state.evaluate(PackedBatch(job.examples, range(len(job.examples.bounds)), torch.device("cpu"))).values


def output_of(job):
    weights, adapter = job.state.weights(), job.folder / "adapter" if job.spec.lora_rank else None
    if adapter:
        job.state.save_weights(adapter, weights)
    write_output(job.folder / "output", job.base, job.spec, weights, adapter)
    return job.folder / "output"


@pytest.mark.parametrize("family", FAMILIES)
def test_packed_logprobs_equal_unpacked_ones_and_the_output_keeps_the_update(family, tmp_path, settings):
    folder = save_model(tmp_path / "model", family, **FAMILIES[family])
    job = Run(folder, PAIRS, settings, method="simpo", max_steps=2, learning_rate=0.01, output_dtype="fp32")
    assert job.examples.shared.min() > 9
    torch.testing.assert_close(
        before := scores(job), unpacked_logprobs(load_hf(folder), job.examples), rtol=1e-5, atol=1e-4
    )
    job.steps()
    torch.testing.assert_close(
        scores(job), unpacked_logprobs(load_hf(output_of(job)), job.examples), rtol=1e-5, atol=1e-3
    )
    assert (scores(job) - before).abs().max() > 0.05


@pytest.mark.parametrize(
    "spec", [{}, {"micro_batch_tokens": 1}, {"micro_batch_tokens": 100, "gradient_checkpointing": True}]
)
def test_every_reply_token_weighs_the_same_however_the_batch_is_split(tiny, settings, spec, monkeypatch):
    monkeypatch.setattr(logprobs, "LOGITS_AT_ONCE", 400 * 7)
    job, model = Run(tiny, FACTS, settings, lora_rank=0, **ONE_STEP, **spec), load_hf(tiny)
    expected = -unpacked_logprobs(model, job.examples).sum() / job.examples.is_target.sum()
    expected.backward()
    loss, gradients = job.gradients()
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(gradients, {name: p.grad for name, p in model.named_parameters()}, rtol=1e-3, atol=1e-6)


def test_a_shared_prefix_is_computed_once(tiny, settings):
    rows = [row | {"system": "A lighthouse keeper's Persona: the storm is coming."} for row in PAIRS]
    job = Run(tiny, rows, settings, method="simpo")
    pack = PackedBatch(job.examples, range(4), torch.device("cpu"))
    starts = {tuple(ids[:end]) for ids in pack.sequences for end in range(1, len(ids) + 1)}
    assert len(pack.tokens) == len(starts) < 0.5 * sum(map(len, pack.sequences))
    torch.testing.assert_close(scores(job), unpacked_logprobs(load_hf(tiny), job.examples), rtol=1e-5, atol=1e-4)


def test_one_token_at_loss_4_and_nine_at_loss_1_make_1_3(tiny, settings):
    job = Run(tiny, [{"text": "1</s>"}, {"text": "1" + "</s>" * 9}], settings, micro_batch_tokens=1, **ONE_STEP)
    sums = {1: -4.0, 9: -9.0}
    job.state.forward = lambda pack: logprobs.Scores(
        torch.tensor([sums[pack.lengths[0]]], requires_grad=True), torch.zeros(())
    )
    assert job.steps()[0].loss == pytest.approx(1.3)


@pytest.mark.parametrize("spec", [{"lora_rank": 0}, {}, {"precision": "bf16"}, {"base_profile": "int4"}])
def test_dpo_starts_at_ln_2_with_its_cached_reference_and_then_learns(tiny, settings, spec):
    job = Run(tiny, PAIRS, settings, method="dpo", max_steps=8, learning_rate=2e-3, **spec)
    first, *_, last = job.steps()
    assert job.loop.reference.dtype == torch.float32 and (first.margin, first.loss) == (0, pytest.approx(math.log(2)))
    assert last.loss < 0.5 and last.accuracy == 1 and last.margin > 0.5


def test_the_reference_over_an_adapter_is_the_adapted_model(tiny, settings):
    first = Run(tiny, FACTS, settings, max_steps=5, learning_rate=0.01)
    first.steps()
    output, job = output_of(first), Run(first.folder / "adapter", PAIRS, settings, method="dpo", **ONE_STEP)
    job.steps()
    torch.testing.assert_close(
        job.loop.reference.flatten(), unpacked_logprobs(load_hf(output), job.examples), rtol=2e-3, atol=0
    )
    assert (job.loop.reference.flatten() - unpacked_logprobs(load_hf(tiny), job.examples)).abs().max() > 5


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_updates_of_5e_7_survive_bf16_matmuls_and_the_output(tiny, settings, lora_rank):
    job = Run(tiny, FACTS, settings, lora_rank=lora_rank, precision="bf16", learning_rate=5e-7, max_steps=3)
    job.steps()
    name = "model.layers.0.mlp.up_proj.weight"
    change = tensors(output_of(job))[name] - tensors(tiny)[name]
    assert change.dtype == torch.float32 and change.abs().max() < 1e-5 and (change != 0).float().mean() > 0.9


def test_a_result_that_is_saved_in_fp32_says_why(tiny, settings):
    job = Run(tiny, FACTS, settings, lora_rank=0, learning_rate=5e-7, max_steps=1)
    job.steps()
    note = write_output(job.folder / "output", job.base, job.spec, job.state.weights(), None)
    assert note.startswith("saved in fp32") and "changed too little for bf16" in note


def test_the_output_has_the_bases_dtype_when_that_keeps_the_update(tiny, settings):
    job = Run(tiny, FACTS, settings, max_steps=10, learning_rate=5e-3)
    job.steps()
    assert {tensor.dtype for tensor in tensors(output_of(job)).values()} == {torch.bfloat16}


@pytest.mark.parametrize(
    ("family", "spec"),
    [
        ("llama", {"lora_dropout": 0.3}),
        ("gpt2", {"lora_rank": 0}),
        ("llama", {"method": "reward", "precision": "bf16"}),
    ],
)
def test_a_resumed_run_ends_with_the_same_bits(family, spec, tmp_path, settings):
    folder, spec = (
        save_model(tmp_path / "model", family),
        spec | {"max_steps": 7, "batch_size": 3, "checkpoint_every": 3},
    )
    uninterrupted = Run(folder, PAIRS, settings, **spec)
    steps = uninterrupted.steps()
    resumed = Run(folder, PAIRS, settings, uninterrupted.saved[0], **spec)
    assert [(step.step, step.loss) for step in resumed.steps()] == [(step.step, step.loss) for step in steps[3:]]
    torch.testing.assert_close(resumed.state.weights(), uninterrupted.state.weights(), rtol=0, atol=0)


def test_a_nan_stops_the_run_and_no_checkpoint_holds_it(tiny, settings):
    job = Run(tiny, FACTS, settings, lora_rank=0, learning_rate=1, weight_decay=1000, max_steps=50, checkpoint_every=1)
    with pytest.raises(WrongState, match=r"NaN.*lower the learning_rate"):
        job.steps()
    assert len(job.saved) == job.state.steps - 1 > 0
    assert all(tensor.isfinite().all() for folder in job.saved for tensor in tensors(folder).values())


def test_running_out_of_memory_says_what_to_change():
    with pytest.raises(OutOfMemory, match="micro_batch_tokens"), run.translate_torch_errors():
        torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize("profile", ["int8", "int4"])
def test_a_quantized_base_trains_on_the_quantizers_weights(tiny, settings, tmp_path, profile):
    source, folder = open_source(str(tiny), "", settings), tmp_path / "quantized"
    quantize_to_folder(source, Spec(profile=profile), folder, settings, lambda *_: None, measure=False)
    stored, at_load = (
        Run(folder, FACTS, settings, **ONE_STEP),
        Run(tiny, FACTS, settings, base_profile=profile, **ONE_STEP),
    )
    expanded = Run(stored.base.folder, FACTS, settings, **ONE_STEP)
    torch.testing.assert_close(scores(stored), unpacked_logprobs(load_hf(folder), stored.examples), rtol=1e-3, atol=0)
    torch.testing.assert_close(gradients := stored.gradients()[1], at_load.gradients()[1], rtol=0, atol=0)
    torch.testing.assert_close(gradients, expanded.gradients()[1], rtol=0.1, atol=0.01)
    assert not hasattr(load_hf(output_of(stored)).config, "quantization_config")


@pytest.mark.parametrize(("base", "lora_rank"), [("llama", 4), ("llama", 0), ("gpt2", 4), ("two labels", 4)])
def test_a_reward_is_read_at_the_last_token_also_when_that_is_the_padding_token(base, lora_rank, tmp_path, settings):
    if base == "two labels":
        folder = save_classifier(tmp_path / "model", "llama", ("bad", "good"))
    else:
        folder = save_model(tmp_path / "model", base, pad_token_id=2)
    rows = [{side: f"{row['prompt']} {row[side]}</s>" for side in ("chosen", "rejected")} for row in PAIRS]
    job = Run(
        folder,
        rows,
        settings,
        method="reward",
        lora_rank=lora_rank,
        max_steps=12,
        learning_rate=3e-3,
        output_dtype="fp32",
    )
    first, *_, last = job.steps()
    assert first.loss == pytest.approx(math.log(2)) and last.accuracy == 1
    served, sequences = (
        RewardClassifier(output_of(job), torch.device("cpu")),
        PackedBatch(job.examples, range(4), "cpu").sequences,
    )
    assert served._model.config.pad_token_id is None
    with torch.no_grad():
        assert [served.score(ids.tolist(), 0) for ids in sequences] == pytest.approx(scores(job).tolist(), abs=1e-3)


@pytest.mark.parametrize("onednn", [False, True] if torch.backends.mkldnn.is_available() else [False])
def test_tied_weights_get_the_plain_gradient_from_either_library(onednn, tmp_path, settings, monkeypatch):
    monkeypatch.setattr(train_state, "is_onednn_faster", lambda: onednn)
    folder = save_model(tmp_path / "model", dtype=torch.float32, tie_word_embeddings=True)
    job, model = Run(folder, FACTS, settings, lora_rank=0, micro_batch_tokens=64, **ONE_STEP), load_hf(folder)
    (-unpacked_logprobs(model, job.examples).sum() / job.examples.is_target.sum()).backward()
    expected = {name: parameter.grad for name, parameter in model.named_parameters()}
    torch.testing.assert_close(job.gradients()[1], expected, atol=1e-5, rtol=1e-3)


def test_an_adapter_names_its_modules_in_one_order(tiny, settings, tmp_path):
    job = Run(tiny, FACTS, settings, **ONE_STEP)
    job.state.save_weights(tmp_path / "adapter", job.state.weights())
    names = json.loads((tmp_path / "adapter/adapter_config.json").read_bytes())["target_modules"]
    assert len(names) >= 7 and names == sorted(names)


@pytest.mark.parametrize(("method", "rows"), [("sft", FACTS), ("dpo", PAIRS)])
def test_a_job_that_ends_far_worse_than_it_began_has_diverged(tiny, settings, method, rows):
    stable, diverging = (
        Run(tiny, rows, settings, method=method, lora_rank=0, max_steps=6, learning_rate=rate) for rate in (1e-4, 3)
    )
    stable.loop.check_converged(stable.steps()[0])
    first = diverging.steps()[0]
    with pytest.raises(WrongState, match=r"training has diverged.* went from"):
        diverging.loop.check_converged(first)


def test_a_loss_spike_of_three_steps_counts_as_divergence(tiny, settings):
    loop, first = Run(tiny, FACTS, settings).loop, Step(loss=2.7)
    for loss in (2.7, 25, 12, 3, 9, 9):  # a shorter spike is tolerated
        loop.check_step(Step(loss=loss), first)
    with pytest.raises(WrongState, match="training has diverged"):
        loop.check_step(Step(loss=9), first)

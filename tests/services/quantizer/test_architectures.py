"""For each architecture and profile: `transformers` loads the result, and the engine and the receipt agree with it."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from greenroom.engine.loading import load_runner
from greenroom.engine.request import Request, SamplingParams
from greenroom.formats.checkpoint import inspect
from greenroom.formats.families import QUANTIZABLE
from greenroom.prompts import samples
from greenroom.prompts.tokenizer import Tokenizer
from greenroom.quantizer import receipt as receipts
from greenroom.quantizer.streamed_weights import tokenize
from greenroom.stores.open_source import open_source
from tests.support.engines import RecordingRunner, run_together
from tests.support.models import save_model

PROFILES = ("int8", "fp8", "int4", "int4-gptq")
CASES = [
    *((model_type, profile, {}) for model_type in ("llama", "mixtral") for profile in PROFILES),
    *((name, PROFILES[i % 4], {}) for i, name in enumerate(QUANTIZABLE) if name not in ("llama", "mixtral")),
    ("llama", "int4", {"tie_word_embeddings": True, "dtype": torch.float16}),
    ("llama", "int8", {"intermediate_size": 97, "dtype": torch.float32}),
    ("gemma2", "int8", {"sliding_window": 16, "final_logit_softcapping": 2.0}),
    ("mistral", "fp8", {"sliding_window": 16}),
    ("gemma2", "int4", {"sliding_window": 16, "attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0}),
]


@pytest.mark.parametrize(("model_type", "profile", "changes"), CASES, ids=str)
@torch.inference_mode()
def test_transformers_the_engine_and_the_receipt_agree(quantize, settings, tmp_path, model_type, profile, changes):
    if model_type == "mixtral" or model_type.endswith("_moe"):
        changes = {"dtype": torch.float32}  # transformers expands packed experts in the scales' type, with its rounding
    folder = save_model(tmp_path / "source", model_type, **changes)
    out, receipt = quantize(folder, profile, measure=True), quantize.receipt
    stored = open_source(str(out), "", settings)
    batch = tokenize(inspect(stored), samples.scenes(), receipts.WINDOW, "cpu")
    prompts = batch.tokens.split(batch.lengths)

    def predictions(path):
        options = {"dtype": torch.float32, "attn_implementation": "eager", "output_loading_info": True}
        model, report = AutoModelForCausalLM.from_pretrained(path, **options)
        assert not any(report.values()), report
        return torch.cat([model(prompt[None]).logits[0, :-1] for prompt in prompts]).log_softmax(-1)

    source, loaded = predictions(folder), predictions(out)
    labels = torch.cat([prompt[1:] for prompt in prompts])
    before, after = (torch.nn.functional.nll_loss(side, labels).exp().item() for side in (source, loaded))
    assert 0 < receipt.weights_kl == pytest.approx((source.exp() * (source - loaded)).sum(-1).mean().item(), rel=0.02)
    assert receipt.kl < (0.3 if "int4" in profile else 0.03) and receipt.tokens == len(labels)
    assert receipt.top1_agreement == pytest.approx(
        (source.argmax(-1) == loaded.argmax(-1)).float().mean().item(), abs=0.05
    )
    assert receipt.source_perplexity == pytest.approx(before, rel=1e-3)
    assert receipt.perplexity_change == pytest.approx(after / before - 1, abs=0.005)

    runner = RecordingRunner(load_runner(sorted(out.glob("*.safetensors")), "cpu", 2**20))
    run_together(runner, Request(prompts[0][:40].tolist(), SamplingParams(1), Tokenizer(stored)))
    served = runner.logits[0][1].log_softmax(-1)
    torch.testing.assert_close(served, loaded[39], atol=0.3 if profile == "int8" else 1e-3, rtol=0)

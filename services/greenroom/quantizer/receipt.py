"""Measures the quality lost in quantizing (the receipt), by comparing the result with its source on conversations."""

import math

import torch
from torch import Tensor

from greenroom.core.errors import WrongState
from greenroom.core.progress import Report
from greenroom.engine.linear import quantizes_activations
from greenroom.engine.loading import CausalLM
from greenroom.engine.weights import FusedModules
from greenroom.formats.tensor_reader import TensorReader
from greenroom.kernels.scheme import Scheme
from greenroom.prompts import samples
from greenroom.quantizer.streamed_weights import StreamedWeights, TokenBatch, tokenize
from greenroom.v1.resources_pb2 import Receipt

WINDOW = 224  # tokens per conversation: enough for a standard error of about 5% of the KL
WORST_LAYERS = 5
LOGIT_ROWS = 128


class _WeightOnly(StreamedWeights):
    """Dequantizes the weights and leaves activations in float, as `transformers` does."""

    def quantizes_activations(self, module: str) -> bool:
        return False

    def multiply(self, modules: FusedModules, x: Tensor) -> Tensor:
        weight = self.quantized(modules)
        return x @ weight.dequantize(x.dtype).T if weight else super().multiply(modules, x)


@torch.inference_mode()
def measure(source: TensorReader, result: TensorReader, scheme: Scheme, device: str, report: Report) -> Receipt:
    batch = tokenize(source.checkpoint, samples.scenes(), WINDOW, device)
    original = StreamedWeights(source, device, report, "evaluating the original")
    served = StreamedWeights(result, device, report, "evaluating the quantized model")
    hidden, served_model = served.run(batch)
    is_w8a8, activity = quantizes_activations(scheme, served.device), "evaluating with float activations"
    weight_only = _WeightOnly(result, device, report, activity).run(batch)[0] if is_w8a8 else None
    expected, model = original.run(batch)  # the LM head is stored unquantized, so `weight_only` shares it
    variants = [(served_model, hidden), *([] if weight_only is None else [(model, weight_only)])]

    report("comparing", 0, 0)
    chunks = _scored_positions(batch).split(LOGIT_ROWS)
    metrics = torch.cat([_compare(model, rows, expected, variants, batch) for rows in chunks], -1)
    if not metrics.isfinite().all():
        raise WrongState("the model computes NaN or infinity on ordinary text")
    (kl, agrees, nll, source_nll), weights_kl = metrics[0].double(), metrics[-1, 0]
    # Tokens of one conversation are correlated, so the standard error is clustered by conversation.
    residuals = torch.stack([part.sum() for part in (kl - kl.mean()).split([length - 1 for length in batch.lengths])])
    return Receipt(
        kl=max(0.0, kl.mean().item()),
        kl_standard_error=(residuals.std() * math.sqrt(len(residuals)) / len(kl)).item(),
        weights_kl=max(0.0, weights_kl.mean().item()),
        top1_agreement=agrees.mean().item(),
        source_perplexity=source_nll.mean().exp().item(),
        perplexity_change=(nll - source_nll).mean().expm1().item(),
        tokens=len(kl),
        worst_layers=_worst_layers(original, served),
    )


def _scored_positions(batch: TokenBatch) -> Tensor:
    """Returns the positions that have a next token."""
    positions = torch.arange(len(batch.tokens), device=batch.tokens.device)
    return torch.cat([part[:-1] for part in positions.split(batch.lengths)])


def _compare(
    model: CausalLM, rows: Tensor, expected: Tensor, variants: list[tuple[CausalLM, Tensor]], batch: TokenBatch
) -> Tensor:
    """Returns [variants, 4, rows]: the KL, top-1 agreement, the variant's NLL and the source's NLL."""
    source, labels = model.logits(expected[rows]).float().log_softmax(-1), batch.tokens[rows + 1, None]
    metrics = []
    for variant, hidden in variants:
        result = variant.logits(hidden[rows]).float().log_softmax(-1)
        kl, agrees = torch.linalg.vecdot(source.exp(), source - result), source.argmax(-1) == result.argmax(-1)
        metrics.append(torch.stack([kl, agrees, -result.gather(1, labels)[:, 0], -source.gather(1, labels)[:, 0]]))
    return torch.stack(metrics)


def _worst_layers(original: StreamedWeights, served: StreamedWeights) -> list[Receipt.Layer]:
    layers = []
    for module in (name.removesuffix(".weight") for name in original.tensors if f"{name}_scale" in served):
        weight, quantized = original.tensor(f"{module}.weight").float(), served.quantized((module,))
        assert quantized
        error = torch.dist(quantized.dequantize(torch.float32), weight) / weight.norm().clamp(min=1e-30)
        layers.append(Receipt.Layer(name=module, relative_error=error.item()))
    return sorted(layers, key=lambda layer: -layer.relative_error)[:WORST_LAYERS]

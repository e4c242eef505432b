"""What quantizing cost: the stored checkpoint beside its source, on conversations."""

import math

import torch
from torch import Tensor

from greenroom.core.errors import WrongState
from greenroom.core.progress import Report
from greenroom.engine.linear import quantizes_activations
from greenroom.engine.loading import CausalLM
from greenroom.engine.weights import FusedModules
from greenroom.formats.reading import TensorReader
from greenroom.kernels.scheme import Scheme
from greenroom.prompts import samples
from greenroom.quantizer.streamed_weights import Pass, Text, tokenize
from greenroom.v1.resources_pb2 import Receipt

WINDOW = 224  # of each scene: enough for a standard error of about 5% of the KL
WORST_LAYERS = 5
LOGIT_ROWS = 128


class _WeightsAlone(Pass):
    """Exact products of the quantized weights, as `transformers` computes them."""

    def quantizes_activations(self, module: str) -> bool:
        return False

    def multiply(self, modules: FusedModules, x: Tensor) -> Tensor:
        weight = self.quantized(modules)
        return x @ weight.dequantize(x.dtype).T if weight else super().multiply(modules, x)


@torch.inference_mode()
def measure(source: TensorReader, result: TensorReader, scheme: Scheme, device: str, report: Report) -> Receipt:
    def new(kind: type[Pass], reading: TensorReader, activity: str) -> Pass:
        return kind(reading, device, lambda layer, layers: report(activity, layer, layers))

    text = tokenize(source.checkpoint, samples.scenes(), WINDOW, device)
    original, served = new(Pass, source, "running the source"), new(Pass, result, "running the result")
    hidden, served_reader = served.run(text)
    is_rounded = quantizes_activations(scheme, served.device)
    alone = new(_WeightsAlone, result, "running the weights alone").run(text)[0] if is_rounded else None
    expected, reader = original.run(text)  # the head is never stored quantized, so this one is theirs too
    variants = [(served_reader, hidden), *([] if alone is None else [(reader, alone)])]

    report("comparing", 0, 0)
    figures = torch.cat(
        [_compare(reader, rows, expected, variants, text) for rows in _predictions(text).split(LOGIT_ROWS)], -1
    )
    if not figures.isfinite().all():
        raise WrongState("the model computes NaN or infinity on ordinary text")
    (kl, agrees, surprise, source_surprise), weights_kl = figures[0].double(), figures[-1, 0]
    # Tokens of one conversation are not independent, so the error is that of a mean over clusters.
    residuals = torch.stack([part.sum() for part in (kl - kl.mean()).split([length - 1 for length in text.lengths])])
    return Receipt(
        kl=max(0.0, kl.mean().item()),
        kl_standard_error=(residuals.std() * math.sqrt(len(residuals)) / len(kl)).item(),
        weights_kl=max(0.0, weights_kl.mean().item()),
        top1_agreement=agrees.mean().item(),
        source_perplexity=source_surprise.mean().exp().item(),
        perplexity_change=(surprise - source_surprise).mean().expm1().item(),
        tokens=len(kl),
        worst_layers=_worst_layers(original, served),
    )


def _predictions(text: Text) -> Tensor:
    """The positions that have a next token."""
    return torch.cat(
        [part[:-1] for part in torch.arange(len(text.tokens), device=text.tokens.device).split(text.lengths)]
    )


def _compare(
    reader: CausalLM, rows: Tensor, expected: Tensor, variants: list[tuple[CausalLM, Tensor]], text: Text
) -> Tensor:
    """[variant, figure, token]: the KL, whether the likeliest tokens agree, and each side's surprise."""
    source, following = reader.logits(expected[rows]).float().log_softmax(-1), text.tokens[rows + 1, None]
    figures = []
    for own_reader, hidden in variants:
        ours = own_reader.logits(hidden[rows]).float().log_softmax(-1)
        kl, agrees = torch.linalg.vecdot(source.exp(), source - ours), source.argmax(-1) == ours.argmax(-1)
        figures.append(torch.stack([kl, agrees, -ours.gather(1, following)[:, 0], -source.gather(1, following)[:, 0]]))
    return torch.stack(figures)


def _worst_layers(original: Pass, served: Pass) -> list[Receipt.Layer]:
    layers = []
    for module in (name.removesuffix(".weight") for name in original.tensors if f"{name}_scale" in served):
        weight, quantized = original.tensor(f"{module}.weight").float(), served.quantized((module,))
        assert quantized
        error = torch.dist(quantized.dequantize(torch.float32), weight) / weight.norm().clamp(min=1e-30)
        layers.append(Receipt.Layer(name=module, relative_error=error.item()))
    return sorted(layers, key=lambda layer: -layer.relative_error)[:WORST_LAYERS]

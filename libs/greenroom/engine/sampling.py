"""From logits to one token for each reply."""

import math
from collections.abc import Collection

import torch
from torch import Tensor

from greenroom.core.errors import WrongState
from greenroom.engine.request import SamplingParams, Sequence
from greenroom.kernels.cpu import topk

MOST_SELECTED = 256  # with more, sorting beats insertion


def sample(
    logits: Tensor,
    sequences: list[Sequence],
    params: SamplingParams,
    prompt: Collection[int] = (),
    end_ids: Collection[int] = (),
) -> list[tuple[int, float]]:
    """Each reply's next token, and its log-probability under the model itself. One row of logits serves all."""
    logits = logits.float().expand(len(sequences), -1).contiguous()
    normalizers = (topk.log_sum_exp(logits.numpy()) if logits.is_cpu else logits.logsumexp(-1)).tolist()
    if not all(map(math.isfinite, normalizers)):
        raise WrongState("the model computes NaN or infinity; its weights are damaged or overflow")
    generated = [sequence.token_ids for sequence in sequences]
    scores = penalize(penalize_repeats(logits, prompt, generated, params.repetition_penalty), generated, params)
    if len(generated[0]) < params.min_tokens:
        ends = torch.tensor([end for end in end_ids if end < scores.shape[-1]], dtype=torch.long, device=scores.device)
        scores = scores.index_fill(-1, ends, torch.finfo(scores.dtype).min)
    if params.temperature == 0:
        tokens = _top(scores, 1)[1]
    else:
        weights, candidates = distribution(scores, params)
        totals = weights.cumsum(-1)
        draws = totals.new_tensor([[sequence.random.random()] for sequence in sequences]) * totals[:, -1:]
        tokens = candidates.gather(-1, torch.searchsorted(totals, draws))
    chosen = zip(tokens[:, 0].tolist(), logits.gather(-1, tokens)[:, 0].tolist(), normalizers, strict=True)
    return [(token, logit - normalizer) for token, logit, normalizer in chosen]


def penalize_repeats(logits: Tensor, prompt: Collection[int], generated: list[list[int]], penalty: float) -> Tensor:
    """The repetition penalty of `transformers` and vLLM, which counts the prompt too."""
    if penalty == 1:
        return logits
    tokens = torch.tensor([[*prompt, *own] for own in generated], dtype=torch.long, device=logits.device)
    seen = logits.gather(-1, tokens)
    return logits.scatter(-1, tokens, torch.where(seen > 0, seen / penalty, seen * penalty))


def penalize(logits: Tensor, generated: list[list[int]], params: SamplingParams) -> Tensor:
    if not (params.presence_penalty or params.frequency_penalty):
        return logits
    tokens = torch.tensor(generated, dtype=torch.long, device=logits.device)
    counts = torch.zeros_like(logits).scatter_add_(-1, tokens, torch.ones_like(tokens, dtype=logits.dtype))
    return logits - params.frequency_penalty * counts - params.presence_penalty * (counts > 0)


def distribution(scores: Tensor, params: SamplingParams) -> tuple[Tensor, Tensor]:
    """Unnormalized weights and their tokens, likeliest first, after temperature, top_k, top_p and min_p."""
    top, tokens = _top(scores, min(params.top_k or scores.shape[-1], scores.shape[-1]))
    weights = ((top - top[:, :1]).double() / params.temperature).softmax(-1)
    if params.top_p == 1 and not params.min_p:
        return weights, tokens
    kept = (weights.cumsum(-1) - weights < params.top_p) & (weights >= params.min_p * weights[:, :1])
    return weights * kept, tokens


def _top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    is_few = scores.is_cpu and count <= MOST_SELECTED
    values, tokens = topk.top_k(scores.numpy(), count) if is_few else scores.topk(count)
    return torch.as_tensor(values), torch.as_tensor(tokens)

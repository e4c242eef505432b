"""Samples one token for each sequence from its logits."""

import math

import torch
from torch import Tensor

from greenroom.core.errors import WrongState
from greenroom.engine.request import Request, SamplingParams
from greenroom.kernels.cpu import topk

MAX_KERNEL_TOP_K = 256  # for a larger k, torch's top-k is faster than the insertion kernel


def sample(logits: Tensor, request: Request) -> list[tuple[int, float]]:
    """Returns each sequence's next token and its logprob before any penalty. `logits` is [sequences or 1, vocab]."""
    sequences, params, prompt, end_ids = request.active, request.params, request.prompt, request.end_ids
    logits = logits.float().expand(len(sequences), -1).contiguous()
    normalizers = (topk.log_sum_exp(logits.numpy()) if logits.is_cpu else logits.logsumexp(-1)).tolist()
    if not all(map(math.isfinite, normalizers)):
        raise WrongState("the model computes NaN or infinity; its weights are damaged or overflow")
    generated = [sequence.token_ids for sequence in sequences]
    scores = apply_repetition_penalty(logits, prompt, generated, params.repetition_penalty)
    scores = apply_count_penalties(scores, generated, params)
    if len(generated[0]) < params.min_tokens:
        ends = torch.tensor([end for end in end_ids if end < scores.shape[-1]], dtype=torch.long, device=scores.device)
        scores = scores.index_fill(-1, ends, torch.finfo(scores.dtype).min)
    if params.temperature == 0:
        tokens = _top_k(scores, 1)[1]
    else:
        weights, candidates = distribution(scores, params)
        totals = weights.cumsum(-1)
        draws = totals.new_tensor([[sequence.rng.random()] for sequence in sequences]) * totals[:, -1:]
        tokens = candidates.gather(-1, torch.searchsorted(totals, draws))
    chosen = zip(tokens[:, 0].tolist(), logits.gather(-1, tokens)[:, 0].tolist(), normalizers, strict=True)
    return [(token, logit - normalizer) for token, logit, normalizer in chosen]


def apply_repetition_penalty(logits: Tensor, prompt: list[int], generated: list[list[int]], penalty: float) -> Tensor:
    """The repetition penalty as `transformers` and vLLM define it: prompt tokens count too."""
    if penalty == 1:
        return logits
    tokens = torch.tensor([[*prompt, *output] for output in generated], dtype=torch.long, device=logits.device)
    seen = logits.gather(-1, tokens)
    return logits.scatter(-1, tokens, torch.where(seen > 0, seen / penalty, seen * penalty))


def apply_count_penalties(logits: Tensor, generated: list[list[int]], params: SamplingParams) -> Tensor:
    if not (params.presence_penalty or params.frequency_penalty):
        return logits
    tokens = torch.tensor(generated, dtype=torch.long, device=logits.device)
    counts = torch.zeros_like(logits).scatter_add_(-1, tokens, torch.ones_like(tokens, dtype=logits.dtype))
    return logits - params.frequency_penalty * counts - params.presence_penalty * (counts > 0)


def distribution(scores: Tensor, params: SamplingParams) -> tuple[Tensor, Tensor]:
    """Applies temperature, top_k, top_p and min_p. Returns unnormalized weights and token ids, sorted [rows, k]."""
    top, tokens = _top_k(scores, min(params.top_k or scores.shape[-1], scores.shape[-1]))
    weights = ((top - top[:, :1]).double() / params.temperature).softmax(-1)
    if params.top_p == 1 and not params.min_p:
        return weights, tokens
    kept = (weights.cumsum(-1) - weights < params.top_p) & (weights >= params.min_p * weights[:, :1])
    return weights * kept, tokens


def _top_k(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    is_few = scores.is_cpu and count <= MAX_KERNEL_TOP_K
    values, tokens = topk.top_k(scores.numpy(), count) if is_few else scores.topk(count)
    return torch.as_tensor(values), torch.as_tensor(tokens)

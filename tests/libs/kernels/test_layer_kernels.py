"""Compares the attention and pointwise kernels with the reference, which the engine's tests compare with HF."""

import itertools
import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch

from greenroom.kernels import reference_layer as reference
from greenroom.kernels.cpu import attention, pointwise, topk, vectors
from greenroom.kernels.paging import GROUP, PAGE, AttentionMetadata, pages_for
from tests.support.kernels import ROOT, interpreted, needs_gpu, needs_triton

PAGES, STEPS = 12, 3
SHAPES = [(3, 3, 64, 0, 0.0), (1, 4, 16, 5, 0.0), (2, 1, 80, 70, 1.5), (1, 7, 128, 0, 0.0)]
"""Key heads, query heads for each, their size, the window and the cap."""


def passes(kv_heads, heads, size, seed):
    """A prompt in two chunks, and then three replies. Their first step is long enough to cross a page."""
    draw, _ = random.Random(seed), torch.manual_seed(seed)
    length, pages = draw.randint(PAGE, 3 * PAGE), draw.sample(range(PAGES), PAGES)
    cut, replies = draw.randrange(1, length), [pages_for(length) + 2 * reply for reply in range(3)]
    prompt = [(position, 0, position) for position in range(length)]
    made = [[(length + step, reply, step) for reply in replies] for step in range(PAGE + STEPS)]
    for rows in (prompt[:cut], prompt[cut:], [row for step in made[:PAGE] for row in step], *made[PAGE:]):
        groups = [(first, min(GROUP, len(rows) - first), length, 0) for first in range(0, len(rows), GROUP)]
        slots = [pages[start + place // PAGE] * PAGE + place % PAGE for _, start, place in rows]
        parts = pages, groups, [row[0] for row in rows], [row[1] for row in rows], slots
        x = torch.randn(len(rows), kv_heads * (heads + 2), size)
        x[:, : kv_heads * heads] *= 2 / size**0.5
        yield x.bfloat16().float(), AttentionMetadata(*(torch.tensor(part, dtype=torch.int32) for part in parts))


def stale_pages(kv_heads, size):
    """What an earlier request may have left."""
    return [torch.full((PAGES, kv_heads, *page), torch.nan) for page in ((size, PAGE), (PAGE, size))]


def calls_and_results(shape):
    kv_heads, heads, size, window, cap = shape
    pages = stale_pages(kv_heads, size)
    for x, meta in passes(kv_heads, heads, size, seed=size):
        call = x, *(part.clone() for part in pages), meta, window, cap
        yield call, reference.attend(x, *pages, meta, window, cap)


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_attention_on_the_cpu(shape, paired):
    keys, values = (part[0] for part in attention.new_pages(1, PAGES, shape[0], shape[2], paired))
    keys.view(np.uint32)[:] = values.view(np.uint32)[:] = 0x7FC07FC0
    for threads, ((x, _, _, meta, window, cap), expected) in zip(itertools.cycle([2, 1, 5]), calls_and_results(shape)):
        found = attention.attend(
            x.numpy(), keys, values, AttentionMetadata(*(p.numpy() for p in meta)), window, cap, threads
        )
        torch.testing.assert_close(torch.from_numpy(found), expected, atol=0.015 if paired else 1e-5, rtol=0)


@needs_triton
def test_attention_in_tritons_interpreter(tmp_path):
    cases = [case for shape in SHAPES[1:] for case in [*calls_and_results(shape)][1::4]]
    for found, (_, expected) in zip(interpreted("attend", [call for call, _ in cases], tmp_path), cases, strict=True):
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


@needs_gpu
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_attention_on_a_gpu(shape):
    from greenroom.kernels.cuda.attention import attend

    for (*tensors, meta, window, cap), expected in calls_and_results(shape):
        found = attend(
            *(t.half().cuda() for t in tensors), AttentionMetadata(*(part.cuda() for part in meta)), window, cap
        )
        torch.testing.assert_close(found.float().cpu(), expected, atol=0.01, rtol=0)


def test_the_pointwise_kernels():
    torch.manual_seed(0)
    x, weight = torch.randn(5, 102) * torch.logspace(-3, 2, 5)[:, None], torch.randn(102)
    found = pointwise.rms_norm(x.numpy(), weight.numpy(), 1e-6)
    torch.testing.assert_close(torch.from_numpy(found), reference.rms_norm(x, weight, 1e-6))
    for gelu in (False, True):
        torch.testing.assert_close(
            torch.from_numpy(pointwise.gated_activation(x.numpy(), gelu)), reference.gated_activation(x, gelu)
        )
    for norms in (torch.randn(4, 18), torch.empty(0, 18)):
        heads, rest = torch.randn(5, 6, 18), (torch.randn(5, 9), torch.randn(5, 9), torch.randn(4), norms)
        pointwise.apply_rope(ours := heads.numpy().copy(), *(part.numpy() for part in rest), 1e-6)
        reference.apply_rope(heads, *rest, 1e-6)
        torch.testing.assert_close(torch.from_numpy(ours), heads)


def test_top_k_matches_torch():
    logits = torch.randn(3, 1001, generator=torch.Generator().manual_seed(0)) * 30 - torch.tensor([[0], [500], [0]])
    logits[2, ::2] = -torch.inf
    values, tokens = topk.top_k(logits.numpy(), 40)
    assert (values.tolist(), tokens.tolist()) == tuple(part.tolist() for part in logits.topk(40))
    torch.testing.assert_close(torch.from_numpy(topk.log_sum_exp(logits.numpy())), logits.logsumexp(-1))
    for bad in (torch.nan, -torch.nan, torch.inf):
        logits[0, 5] = bad
        assert not np.isfinite(topk.log_sum_exp(logits.numpy())[0])


@pytest.mark.skipif(not vectors.HAS_PAIR_DOT, reason="the other tests already run without those instructions")
def test_attention_is_right_on_a_cpu_with_narrower_vectors():
    variables = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    command = [sys.executable, "-m", "pytest", "--noconftest", "-q", __file__, "-k", "on_the_cpu and True"]
    done = subprocess.run(command, env=variables, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0 and "4 passed" in done.stdout, done.stdout

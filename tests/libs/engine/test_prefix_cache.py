import random

import pytest

from greenroom.engine.prefix_cache import PrefixCache
from greenroom.kernels.paging import PAGE


@pytest.mark.parametrize("seed", range(5))
def test_pages_hold_what_the_cache_says_and_none_is_lost_or_written_while_in_use(seed):
    draw, cache, memory, running, hits = random.Random(seed), PrefixCache(24), {}, [], 0
    stories = [[draw.randrange(3) for _ in range(400)] for _ in range(3)]
    for _ in range(1500):
        if running and draw.random() < 0.5:
            allocation, prompt = running.pop(draw.randrange(len(running)))
            assert [token for page in allocation.pages for token in memory[page]] == prompt
            cache.release(allocation, prompt[: draw.choice([0, len(prompt), draw.randint(0, len(prompt))])])
            continue
        prompt = draw.choice(stories)[: draw.randint(0, 400)] + [draw.randrange(3) for _ in range(draw.randint(1, 70))]
        if not (allocation := cache.allocate(prompt, draw.randint(0, 3), reuse=draw.random() < 0.9)):
            assert running
            continue
        shared = len(allocation.shared)
        known = [token for page in allocation.pages[:shared] for token in memory[page]]
        known += [] if allocation.copy_from is None else memory[allocation.copy_from]
        assert known[: allocation.cached] == prompt[: allocation.cached] and allocation.cached < len(prompt)
        for index, page in enumerate(allocation.pages[shared:], shared):
            memory[page] = prompt[index * PAGE : (index + 1) * PAGE]
        running.append((allocation, prompt))
        hits += allocation.cached > PAGE
    for allocation, _ in running:
        cache.release(allocation, [])
    assert hits > 100 and sorted(cache.allocate([9], 23, reuse=True).pages) == list(range(24))


def test_the_least_recently_used_prefix_is_evicted_first():
    cache = PrefixCache(4)

    def visit(token):
        allocation = cache.allocate(prompt := [token] * (PAGE + 1), 0, reuse=True)
        cache.release(allocation, prompt[:PAGE])
        return allocation.cached

    assert [visit(token) for token in (1, 2, 3, 1, 4, 1, 2)] == [0, 0, 0, PAGE, 0, PAGE, 0]

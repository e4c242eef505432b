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
            allotment, prompt = running.pop(draw.randrange(len(running)))
            assert [token for page in allotment.pages for token in memory[page]] == prompt
            cache.release(allotment, prompt[: draw.choice([0, len(prompt), draw.randint(0, len(prompt))])])
            continue
        prompt = draw.choice(stories)[: draw.randint(0, 400)] + [draw.randrange(3) for _ in range(draw.randint(1, 70))]
        if not (allotment := cache.allot(prompt, draw.randint(0, 3), reuse=draw.random() < 0.9)):
            assert running
            continue
        shared = len(allotment.shared)
        known = [token for page in allotment.pages[:shared] for token in memory[page]]
        known += [] if allotment.template is None else memory[allotment.template]
        assert known[: allotment.known] == prompt[: allotment.known] and allotment.known < len(prompt)
        for index, page in enumerate(allotment.pages[shared:], shared):
            memory[page] = prompt[index * PAGE : (index + 1) * PAGE]
        running.append((allotment, prompt))
        hits += allotment.known > PAGE
    for allotment, _ in running:
        cache.release(allotment, [])
    assert hits > 100 and sorted(cache.allot([9], 23, reuse=True).pages) == list(range(24))


def test_the_conversation_that_was_used_longest_ago_goes_first():
    cache = PrefixCache(4)

    def visit(token):
        allotment = cache.allot(prompt := [token] * (PAGE + 1), 0, reuse=True)
        cache.release(allotment, prompt[:PAGE])
        return allotment.known

    assert [visit(token) for token in (1, 2, 3, 1, 4, 1, 2)] == [0, 0, 0, PAGE, 0, PAGE, 0]

"""Times the rating, with intervals, of a million votes among 200 models on a third as many conversations."""

import time

import numpy as np

from greenroom.scorer.ratings.reports import leaderboard
from greenroom.scorer.votes.arrays import Votes

VOTES, MODELS = 1_000_000, 200

rng = np.random.default_rng(0)
strength, left = rng.normal(size=MODELS), rng.integers(MODELS, size=VOTES)
right = (left + rng.integers(1, MODELS, size=VOTES)) % MODELS
score = (rng.random(VOTES) < 1 / (1 + np.exp(strength[right] - strength[left]))).astype(float)
votes = Votes(
    [*map(str, range(MODELS))], left, right, score, rng.integers(VOTES // 3, size=VOTES), rng.uniform(-1, 1, VOTES)
)
for control_length in (False, True):
    start = time.perf_counter()
    leaderboard(votes, control_length=control_length)
    print(f"{time.perf_counter() - start:.2f} s{', with length control' * control_length} (target: 2)")

"""The learning rate of each step."""

import math

from greenroom.v1.job_pb2 import TrainSpec


def learning_rate(step: int, spec: TrainSpec) -> float:
    """Steps count from 0. No step has a rate of 0: warm-up starts above it, and decay ends just before it."""
    if step < spec.warmup_steps:
        return spec.learning_rate * (step + 1) / (spec.warmup_steps + 1)
    progress = (step - spec.warmup_steps) / (spec.max_steps - spec.warmup_steps)
    factor = {"linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2, "constant": 1}
    return spec.learning_rate * factor[spec.schedule]

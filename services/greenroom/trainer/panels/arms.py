"""A panel's arms. An arm is a function that chooses the loss and the objectives' weights for a chain's next round.

A package adds an arm under the entry point group `greenroom.arms`, and a loss under `greenroom.losses`.
Every loss is also an arm, which weights all objectives equally.
"""

from collections.abc import Callable, Sequence
from importlib.metadata import entry_points
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from greenroom.core.errors import BadInput
from greenroom.trainer.specs import pair_losses

Array = NDArray[np.float64]
FLOOR, SOFTNESS = 0.02, 0.25  # the smallest divisor; the temperature of the soft minimum


class Standing(NamedTuple):
    """How a chain does on this round's prompts. Each array has one value for each objective."""

    objectives: Sequence[str]
    surplus: Array  # the mean win rate against the base model, minus 0.5
    ideal: Array  # the same, counting only each prompt's best reply
    focus: int | None = None  # the objective that the arm's name ends with, as in htmnpo_coherence


class Aim(NamedTuple):
    """What a round trains on. A prompt's pair is its best and its worst reply by the weighted scores."""

    loss: str
    weights: Array  # any scale
    by_gap: bool = False  # a pair's target is its weighted score gap, instead of its weighted preference margin


Arm = Callable[[Standing], Aim]


def _equal_weights(loss: str) -> Arm:
    return lambda standing: Aim(loss, np.ones(len(standing.objectives)))


def htmnpo(standing: Standing) -> Aim:
    if standing.focus is None:
        raise BadInput(f"htmnpo needs an objective, as in htmnpo_{standing.objectives[0]}")
    return Aim("htmnpo", np.eye(len(standing.objectives))[standing.focus], by_gap=True)


def nbs(standing: Standing) -> Aim:
    """Nash bargaining: the gradient of the sum of the surpluses' logarithms."""
    return Aim("htmnpo", 1 / np.maximum(standing.surplus, FLOOR))


def ks(standing: Standing) -> Aim:
    """Kalai-Smorodinsky: the gradient of a soft minimum of the surpluses, each as a share of its ideal."""
    ideal = np.maximum(standing.ideal, FLOOR)
    return Aim("htmnpo", np.exp(-standing.surplus / ideal / SOFTNESS) / ideal)


def maxmin(standing: Standing) -> Aim:
    return Aim("htmnpo", (standing.surplus == standing.surplus.min()).astype(float))


BUILT_IN: dict[str, Arm] = {
    "htmnpo": htmnpo,
    "nbs": nbs,
    "ks": ks,
    "uniform": _equal_weights("htmnpo"),
    "maxmin": maxmin,
}


def call_arm(name: str, standing: Standing) -> Aim:
    """Calls the arm of this name, and normalizes its weights to sum to 1."""
    arms = {loss: _equal_weights(loss) for loss in pair_losses()} | BUILT_IN
    plugins = {point.name: point for point in entry_points(group="greenroom.arms")}
    focuses = {name.removesuffix(f"_{o}"): i for i, o in enumerate(standing.objectives) if name.endswith(f"_{o}")}
    if not (known := next((key for key in (name, *focuses) if key in arms or key in plugins), None)):
        choices = [*(key for key in arms if key != "htmnpo"), *(f"htmnpo_{o}" for o in standing.objectives), *plugins]
        raise BadInput(f"the arm {name!r} is unknown; use {', '.join(choices)}")
    arm: Arm = plugins[known].load() if known in plugins and known not in BUILT_IN else arms[known]
    aim = arm(standing._replace(focus=focuses.get(known)))
    weights = np.asarray(aim.weights, float)
    if weights.shape != standing.surplus.shape or not 0 < weights.sum() < np.inf or weights.min() < 0:
        raise BadInput(f"the arm {name} must weigh every objective, and none below 0, but gave {weights}")
    return aim._replace(weights=weights / weights.sum())

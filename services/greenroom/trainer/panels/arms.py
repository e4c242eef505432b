"""Arms. Each is one function from how a chain stands to what its next round aims at.

A package adds an arm under the entry point group `greenroom.arms`, and a loss under `greenroom.losses`.
Every loss is an arm too, on the mean of the objectives.
"""

from collections.abc import Callable, Sequence
from importlib.metadata import entry_points
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from greenroom.core.errors import BadInput
from greenroom.trainer.specs import pair_losses

Array = NDArray[np.float64]
FLOOR, SOFTNESS = 0.02, 0.25


class Standing(NamedTuple):
    """On this round's prompts, with a figure for each objective."""

    objectives: Sequence[str]
    surplus: Array  # the mean win rate against the base model, less one half
    ideal: Array  # the same, of each prompt's best reply
    focus: int | None = None  # the objective that the arm's name ends with, as in htmnpo_coherence


class Aim(NamedTuple):
    """A prompt's pair is its best and its worst reply by the weighted scores."""

    loss: str
    weights: Array  # any scale
    by_gap: bool = False  # whether a pair's target is its gap in those scores, and not its weighted preference margins


Arm = Callable[[Standing], Aim]


def _by_mean(loss: str) -> Arm:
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
    "uniform": _by_mean("htmnpo"),
    "maxmin": maxmin,
}


def aim_of(name: str, standing: Standing) -> Aim:
    """With weights that sum to 1."""
    own_arms = {loss: _by_mean(loss) for loss in pair_losses()} | BUILT_IN
    added = {point.name: point for point in entry_points(group="greenroom.arms")}
    endings = {
        name.removesuffix(f"_{own}"): at for at, own in enumerate(standing.objectives) if name.endswith(f"_{own}")
    }
    if not (known := next((key for key in (name, *endings) if key in own_arms or key in added), None)):
        choices = [*(key for key in own_arms if key != "htmnpo"), *(f"htmnpo_{o}" for o in standing.objectives), *added]
        raise BadInput(f"the arm {name!r} is unknown; use {', '.join(choices)}")
    arm: Arm = added[known].load() if known in added and known not in BUILT_IN else own_arms[known]
    aim = arm(standing._replace(focus=endings.get(known)))
    weights = np.asarray(aim.weights, float)
    if weights.shape != standing.surplus.shape or not 0 < weights.sum() < np.inf or weights.min() < 0:
        raise BadInput(f"the arm {name} must weigh every objective, and none below 0, but gave {weights}")
    return aim._replace(weights=weights / weights.sum())

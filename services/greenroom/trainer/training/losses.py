"""Preference losses, one value for each pair. A gap is a figure of the chosen reply, less that of the rejected one."""

from collections.abc import Callable
from importlib.metadata import entry_points
from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import logsigmoid

from greenroom.trainer.specs import ADDED_LOSSES, DPO, HTMNPO, IPO, MNPO, REWARD, SIMPO
from greenroom.v1.job_pb2 import TrainSpec


class Pairs(NamedTuple):
    """Each is [pairs, 2], with the chosen reply first."""

    policy: Tensor  # the sum of a reply's log-probabilities, or its reward
    reference: Tensor  # that sum under the model that training started from
    lengths: Tensor
    opponent: Tensor  # in a panel, that sum under the model that the round started from
    targets: Tensor  # in a panel, [pairs]: by how much the arm prefers the chosen reply


class Loss(NamedTuple):
    values: Tensor
    margins: Tensor  # the gap in the reward that the method implies


def gap(values: Tensor) -> Tensor:
    return values[:, 0] - values[:, 1]


def dpo(pairs: Pairs, spec: TrainSpec) -> Loss:
    margins = spec.beta * gap(pairs.policy - pairs.reference)
    return Loss(-logsigmoid(margins), margins)


def ipo(pairs: Pairs, spec: TrainSpec) -> Loss:
    lead = gap((pairs.policy - pairs.reference) / pairs.lengths)
    return Loss((lead - 1 / (2 * spec.beta)) ** 2, spec.beta * lead)


def simpo(pairs: Pairs, spec: TrainSpec) -> Loss:
    margins = spec.beta * gap(pairs.policy / pairs.lengths)
    return Loss(-logsigmoid(margins - spec.gamma), margins)


def reward(pairs: Pairs, spec: TrainSpec) -> Loss:
    margins = gap(pairs.policy)
    return Loss(-logsigmoid(margins), margins)


def mnpo(policy: Tensor, reference: Tensor, earlier: Tensor, weights: Tensor, ratio: float, eta: float) -> Tensor:
    """Takes gaps; those of the `earlier` policies are [pairs, policies]. From arXiv 2509.23102, as is `htmnpo`."""
    return (policy - ratio * reference - (1 - ratio) * earlier @ weights - 1 / (2 * eta)) ** 2


def htmnpo(policy: Tensor, opponents: Tensor, weights: Tensor, reward_gap: Tensor, eta: float) -> Tensor:
    return (policy - opponents @ weights - eta * reward_gap) ** 2


def _mnpo_in_round(pairs: Pairs, spec: TrainSpec) -> Loss:
    policy, reference, opponent = _gaps(pairs, spec)
    values = mnpo(policy, reference, opponent[:, None], policy.new_ones(1), spec.reference_share, spec.eta)
    return Loss(values, policy - opponent)


def _htmnpo_in_round(pairs: Pairs, spec: TrainSpec) -> Loss:
    policy, _, opponent = _gaps(pairs, spec)
    return Loss(htmnpo(policy, opponent[:, None], policy.new_ones(1), pairs.targets, spec.eta), policy - opponent)


def _gaps(pairs: Pairs, spec: TrainSpec) -> list[Tensor]:
    return [
        gap(own / pairs.lengths if spec.per_token else own) for own in (pairs.policy, pairs.reference, pairs.opponent)
    ]


def named(method: str) -> Callable[[Pairs, TrainSpec], Loss]:
    ours = {DPO: dpo, IPO: ipo, SIMPO: simpo, REWARD: reward, MNPO: _mnpo_in_round, HTMNPO: _htmnpo_in_round}
    return ours.get(method) or entry_points(group=ADDED_LOSSES)[method].load()

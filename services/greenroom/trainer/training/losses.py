"""Preference losses, one value per pair. A gap is the chosen reply's value minus the rejected reply's."""

from collections.abc import Callable
from importlib.metadata import entry_points
from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import logsigmoid

from greenroom.trainer.specs import ADDED_LOSSES, DPO, HTMNPO, IPO, MNPO, REWARD, SIMPO
from greenroom.v1.job_pb2 import TrainSpec


class Pairs(NamedTuple):
    """The inputs of a loss. Each is [pairs, 2] with the chosen reply first, unless it says otherwise."""

    policy: Tensor  # a reply's summed logprobs under the model in training, or its reward
    reference: Tensor  # the same under the model that training started from
    lengths: Tensor
    opponent: Tensor  # in a panel: the same under the model that the round started from
    targets: Tensor  # in a panel: [pairs], the arm's reward gap


class Loss(NamedTuple):
    values: Tensor
    margins: Tensor  # the gap in the method's implicit reward


def gap(values: Tensor) -> Tensor:
    return values[:, 0] - values[:, 1]


def dpo(pairs: Pairs, spec: TrainSpec) -> Loss:
    margins = spec.beta * gap(pairs.policy - pairs.reference)
    return Loss(-logsigmoid(margins), margins)


def ipo(pairs: Pairs, spec: TrainSpec) -> Loss:
    ratio_gap = gap((pairs.policy - pairs.reference) / pairs.lengths)
    return Loss((ratio_gap - 1 / (2 * spec.beta)) ** 2, spec.beta * ratio_gap)


def simpo(pairs: Pairs, spec: TrainSpec) -> Loss:
    margins = spec.beta * gap(pairs.policy / pairs.lengths)
    return Loss(-logsigmoid(margins - spec.gamma), margins)


def reward(pairs: Pairs, spec: TrainSpec) -> Loss:
    margins = gap(pairs.policy)
    return Loss(-logsigmoid(margins), margins)


def mnpo(policy: Tensor, reference: Tensor, earlier: Tensor, weights: Tensor, ratio: float, eta: float) -> Tensor:
    """The inputs are gaps: [pairs], and [pairs, policies] for `earlier`. It and `htmnpo` are from arXiv 2509.23102."""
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
    models = pairs.policy, pairs.reference, pairs.opponent
    return [gap(logprobs / pairs.lengths if spec.per_token else logprobs) for logprobs in models]


def named(method: str) -> Callable[[Pairs, TrainSpec], Loss]:
    built_in = {DPO: dpo, IPO: ipo, SIMPO: simpo, REWARD: reward, MNPO: _mnpo_in_round, HTMNPO: _htmnpo_in_round}
    return built_in.get(method) or entry_points(group=ADDED_LOSSES)[method].load()

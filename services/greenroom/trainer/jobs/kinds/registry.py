"""The kinds of job, by the name that is stored in `Order.kind`."""

from greenroom.trainer.jobs.kinds.base import JobKind
from greenroom.trainer.jobs.kinds.chain import ChainJob, PanelBaseJob
from greenroom.trainer.jobs.kinds.merge import MergeJob
from greenroom.trainer.jobs.kinds.train import TrainJob
from greenroom.v1.trainer_pb2 import Order

KINDS = {kind.name: kind for kind in (TrainJob(), MergeJob(), ChainJob(), PanelBaseJob())}


def kind_of(order: Order) -> JobKind:
    return KINDS[order.kind]

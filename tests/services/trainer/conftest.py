import contextlib

import pytest

from greenroom.trainer.jobs import leases
from tests.support.trainer import LocalTrainer


@pytest.fixture
def trainer(settings, tiny, monkeypatch):
    monkeypatch.setattr(leases, "LONG_POLL_SECONDS", 0)  # a claim looks at the queue once
    with contextlib.closing(LocalTrainer(settings, tiny)) as local:
        yield local


@pytest.fixture
def worker(trainer):
    return trainer.worker()

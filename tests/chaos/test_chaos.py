"""Submissions and votes while services, the database and the store fail.

`make chaos` is the full run. CHAOS_SEED chooses the faults.
"""

import collections
import contextlib
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from greenroom.client import Unavailable
from greenroom.core.settings import Settings
from greenroom.rpc.credentials import bearer_metadata
from greenroom.rpc.discovery import CONTROL_SERVICES
from greenroom.rpc.status import translating_rpc_errors
from greenroom.stores import artifacts
from greenroom.stores.open_store import open_store
from greenroom.v1.arena_pb2 import Battle
from greenroom.v1.scorer_pb2_grpc import ScorerServiceStub
from tests.support.cluster import INSIDE, Cluster
from tests.support.faults import Faults, small_disk
from tests.support.mesh import HELLO, QUICK, eventually
from tests.support.models import save_model
from tests.support.postgres import Postgres

IS_FULL_RUN, SEED = bool(os.getenv("CHAOS_WHOLE")), int(os.getenv("CHAOS_SEED", "1"))
SUBMISSIONS, WEIGHTS, VOTES = (50, 10, 10_000) if IS_FULL_RUN else (6, 2, 400)
TIMEOUT_SECONDS = 600

pytestmark = pytest.mark.slow


def acknowledged(call):
    """Repeats a call until it gets an answer, as a careful client would."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            with translating_rpc_errors():
                return call()
        except Unavailable:
            assert time.monotonic() < deadline
            time.sleep(0.3)


def submit_and_use(cluster, number, model):
    """Submits, chats, and sometimes deactivates or tears down. Returns the id, the final status and any failures."""
    spec, failures = {"generation_params": QUICK["generation_params"] | {"temperature": 1 + number / 100}}, []
    with cluster.client() as client:
        name = acknowledged(lambda: client.submit(model, spec, wait=False, request_id=str(number))).submission_id
        while (record := acknowledged(lambda: client.wait(name))).status == record.STATUS_FAILED:
            failures.append(record.error.message)
            assert len(failures) < 10, failures
            time.sleep(3)
            with contextlib.suppress(Unavailable):
                client.retry(name, wait=False)
        assert acknowledged(lambda: client.chat(name, HELLO)).candidates
        if end := {1: client.deactivate, 3: client.teardown}.get(number % 5):
            record = acknowledged(lambda: end(name))
    return name, record.status, failures


def vote(cluster, numbers):
    """Battles are opened at a scorer, since two cores could not write 20,000 replies meanwhile."""

    def opened(number):
        with grpc.insecure_channel(random.choice(cluster.of("scorer")).address) as channel:
            sides = {"left": {"submission_id": f"model-{number % 7}"}, "right": {"submission_id": "the-rest"}}
            return (
                ScorerServiceStub(channel)
                .OpenBattle(Battle(**sides), metadata=bearer_metadata(INSIDE), timeout=600)
                .name
            )

    def cast(number):
        name, winner = acknowledged(lambda: opened(number)), ("left", "right", "tie")[number % 3]
        return name, acknowledged(lambda: client.vote(name, winner, f"voter-{number}")).winner

    with cluster.client() as client:
        return [*map(cast, numbers)]


def test_nothing_that_was_acknowledged_is_lost(s3, proxy, tmp_path):
    models = [save_model(tmp_path / f"model-{seed}", seed=seed, shard_size="60KB") for seed in range(WEIGHTS)]
    with contextlib.ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        settings = s3 | {"database": postgres.new_database(), "max_attempts": 10, "takeover_seconds": 8}
        cluster = Cluster(tmp_path, settings, twice=CONTROL_SERVICES)
        disks = [stack.enter_context(small_disk(node.path)) for node in cluster.of("quantizer")]
        stack.enter_context(cluster)

        with Faults(cluster, postgres, proxy, [*filter(None, disks)], SEED) as faults, ThreadPoolExecutor(8) as pool:
            voters = [pool.submit(vote, cluster, range(first, VOTES, 2)) for first in range(2)]
            submitters = [pool.submit(submit_and_use, cluster, n, models[n % WEIGHTS]) for n in range(SUBMISSIONS)]
            ends, votes = (
                [future.result() for future in submitters],
                [cast for voter in voters for cast in voter.result()],
            )
            eventually(faults.has_done_each, 120)
        failures = collections.Counter(failure[:60] for _, _, messages in ends for failure in messages)
        print(f"\nseed {SEED}: {dict(faults.counts)}; failures that a retry fixed: {dict(failures)}")
        assert all(any(cause in failure for cause in ("disk is full", "No space")) for failure in failures)

        client = stack.enter_context(cluster.client())
        records = {record.submission_id: record for record in acknowledged(lambda: [*client.submissions()])}
        assert {name: record.status for name, record in records.items()} == {name: end for name, end, _ in ends}
        assert len(records) == SUBMISSIONS

        battles = acknowledged(lambda: [(battle.name, battle.winner) for battle in client.battles()])
        assert sorted(battles) == sorted(votes) and len(votes) == VOTES == acknowledged(client.leaderboard).num_votes

        store = open_store(s3["store"], Settings(**s3))
        kept = {record.artifact.digest for record in records.values() if record.status != record.STATUS_TORNDOWN}
        for digest in kept:
            for file in artifacts.read_artifact(store, digest).files:
                assert store.sha256(f"{artifacts.artifact_prefix(digest)}/{file.path}") == file.sha256

        deployed = {name: r for name, r in records.items() if r.status == r.STATUS_DEPLOYED}
        for name in deployed:
            assert acknowledged(lambda: client.chat(name, HELLO)).candidates  # noqa: B023

        def has_no_orphans():
            deployments = acknowledged(client.status).deployments
            processes = [process for node in cluster.nodes for process in node.processes()]
            workers = {process.pid for process in processes} - {node.process.pid for node in cluster.nodes}
            holders = sorted(holder for deployment in deployments for holder in deployment.holders)
            return workers == {deployment.pid for deployment in deployments} and holders == sorted(deployed)

        eventually(has_no_orphans, 120)

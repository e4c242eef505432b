"""The gateway with 10,000 submissions and a million votes on PostgreSQL: its reads, and votes a second.

Run from the repository's root, with PostgreSQL's and MinIO's programs on PATH: python -m benchmarks.scale
"""

import argparse
import contextlib
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg

from greenroom.client import Client
from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.errors import TimedOut
from greenroom.core.names import fingerprint
from greenroom.v1.arena_pb2 import Leaderboard, SafetyReport
from greenroom.v1.gateway_pb2 import ListSubmissionsRequest
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.submission_pb2 import Latency
from tests.support.cluster import Cluster
from tests.support.mesh import QUICK
from tests.support.models import save_model
from tests.support.postgres import Postgres
from tests.support.s3 import new_bucket, running_minio

DEPLOYED, RIVALS, CALLS, VOTERS = 100, 100, 500, 32


def fill(database: str, submissions: int, votes: int) -> list[str]:
    """Inserts copies of the one real record, each with its own digest, and votes between each and the 100 before it."""
    rng, names = random.Random(0), [f"model-{number}_v1" for number in range(submissions)]
    with psycopg.connect(database) as connection, connection.cursor() as cursor:
        [packed, change] = cursor.execute("SELECT packed, change FROM submissions").fetchone()
        record = (case := Case.FromString(packed)).submission
        record.latencies.extend(Latency(batch_size=n, throughput=n / 3, latency_mean=n / 4) for n in range(1, 13))
        record.family_friendly.worst.extend([SafetyReport.Sample(probe="p" * 100, reply="r" * 250)] * 10)
        columns = "submission_id, slug, version, request_hash, unsettled, packed, change"
        with cursor.copy(f"COPY submissions ({columns}) FROM STDIN") as copy:
            for number, name in enumerate(names):
                record.submission_id, record.name = name, f"submissions/{name}"
                record.status = record.STATUS_DEPLOYED if number >= submissions - DEPLOYED else record.STATUS_TORNDOWN
                record.artifact.digest = f"sha256:{fingerprint(name)}"
                record.family_friendly_score, record.throughput_3p7s = rng.random(), rng.uniform(1, 5)
                copy.write_row((name, name, 1, "", False, case.SerializeToString(), change + 1))
        strengths = [rng.gauss(0, 0.5) for _ in names]
        with cursor.copy(
            'COPY votes (battle_id, judge, voter, "left", "right", score, conversation) FROM STDIN'
        ) as copy:
            for number in range(votes):
                left = 1 + number * (submissions - 1) // votes
                right = rng.randrange(max(0, left - RIVALS), left)
                has_won = rng.random() < 1 / (1 + 2.718 ** (strengths[right] - strengths[left]))
                copy.write_row((number, "", number % 5000, names[left], names[right], float(has_won), number // 4))
        cursor.execute("ANALYZE")
        [size] = cursor.execute("SELECT pg_database_size(current_database())").fetchone()
    print(f"{submissions:,} records of {case.ByteSize():,} bytes, {votes:,} votes: {size / 1e6:.0f} MB")
    return names


def timed(name: str, call: Callable[[], object]) -> None:
    times = []
    for _ in range(CALLS):
        start = time.perf_counter()
        call()
        times.append(1000 * (time.perf_counter() - start))
    print(f"{name:44} median {statistics.median(times):5.1f} ms   p95 {statistics.quantiles(times, n=20)[-1]:5.1f} ms")


def open_battles(database: str, names: list[str], count: int) -> list[str]:
    ids = [f"open-{random.getrandbits(64):x}" for _ in range(count)]
    document = '{"name": "battles/%s", "left": {"submissionId": "%s"}, "right": {"submissionId": "%s"}}'
    with (
        psycopg.connect(database) as connection,
        connection.cursor().copy("COPY battles (battle_id, document) FROM STDIN") as copy,
    ):
        for battle in ids:
            copy.write_row((battle, document % (battle, *random.sample(names[-DEPLOYED:], 2))))
    return [f"battles/{battle}" for battle in ids]


def votes_a_second(clients: list[Client], battles: list[str]) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(VOTERS) as pool:
        list(pool.map(lambda pair: clients[pair[0] % len(clients)].vote(pair[1], "left", pair[1]), enumerate(battles)))
    return len(battles) / (time.perf_counter() - start)


def first_leaderboard(client: Client) -> Leaderboard:
    """The first call waits for every record and vote to be read, which can take longer than its deadline."""
    return RetryPolicy(first_delay=0, max_attempts=5, errors=(TimedOut,)).call(client.leaderboard)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--submissions", type=int, default=10_000)
    parser.add_argument("--votes", type=int, default=1_000_000)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database = stack.enter_context(Postgres()).new_database()
        bucket = new_bucket(stack.enter_context(running_minio(folder / "minio")))
        cluster = stack.enter_context(Cluster(folder, bucket | {"database": database, "takeover_seconds": 30}))
        one, two = (stack.enter_context(cluster.client(gateway=node)) for node in cluster.of("gateway"))
        one.teardown(one.submit(save_model(folder / "tiny"), QUICK).submission_id)
        names = fill(database, options.submissions, options.votes)

        start = time.perf_counter()
        rows = len(first_leaderboard(one).rows)
        print(f"the first leaderboard after a start, of {rows:,} rows: {time.perf_counter() - start:.1f} s")
        two.leaderboard()
        late = iter(open_battles(database, names, 3 * CALLS))

        def page() -> object:
            return one.stub.ListSubmissions(ListSubmissionsRequest(page_token=str(random.randrange(101, len(names)))))

        for name, call in {
            "ls, 100 records": page,
            "show": lambda: one.get(random.choice(names)),
            "leaderboard": one.leaderboard,
        }.items():
            timed(name, call)
            timed(
                "  with a vote at the other gateway before it",
                lambda call=call: (two.vote(battle := next(late), "tie", battle), call()),
            )
        for clients in ([one], [one, two]) * 2:
            rate = votes_a_second(clients, open_battles(database, names, 2000))
            print(f"{len(clients)} gateway(s): {rate:.0f} votes a second")
        for service in ("gateway", "scorer"):
            print(f"{service}: {cluster.of(service)[0].processes()[0].memory_info().rss / 1e6:.0f} MB")


if __name__ == "__main__":
    main()

"""The trainer service in the test's own process, with a fake clock, fake storage and fake workers."""

import asyncio
import collections
import math
import types
import uuid
from pathlib import Path

from greenroom.core.aio.locks import KeyedLocks
from greenroom.core.db.database import Database
from greenroom.core.errors import Unavailable
from greenroom.core.telemetry.setup import Telemetry
from greenroom.storage import drafts
from greenroom.stores import artifacts
from greenroom.stores.open_store import open_store
from greenroom.trainer import service
from greenroom.v1 import job_pb2, panel_pb2
from greenroom.v1.scorer_pb2 import JudgeFacts
from greenroom.v1.storage_pb2 import CreateArtifactResponse
from greenroom.v1.trainer_pb2 import ClaimJobRequest, News, ReportJobRequest
from greenroom.workers.devices import Device
from tests.support.training import FACTS, write_rows

LEASE_SECONDS, MAX_ATTEMPTS = 30, 4
LONGEST_BACKOFF_SECONDS = 30
PLENTY = 2**40


class Clock:
    def __init__(self):
        self.now = 1_000_000.0

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


class FakeStorage:
    """Commits drafts to a real folder store, and keeps the holds in memory."""

    def __init__(self, settings):
        self.store = open_store(settings.store_uri, settings)
        self.holds = collections.defaultdict(set)
        self.is_down = False

    def held(self):
        return set().union(*self.holds.values())

    async def CreateArtifact(self, request):
        self._require_up()
        drafts.commit(self.store, request.draft)
        self.holds[request.holder].add(digest := artifacts.digest_of(request.draft.files))
        return CreateArtifactResponse(artifact=artifacts.read_artifact(self.store, digest))

    async def HoldArtifact(self, request):
        self._require_up()
        self.holds[request.holder].add(request.digest)

    async def ReleaseArtifacts(self, request):
        self._require_up()
        self.holds.pop(request.holder, None)

    def _require_up(self):
        if self.is_down:
            raise Unavailable("storage is down")


class FakeScorer:
    async def DescribeJudge(self, request):
        return JudgeFacts(title=request.judge)


class LocalTrainer:
    """Calls the servicer's methods directly, on a real SQLite database, and waits for each."""

    def __init__(self, settings, model):
        limits = {"job_lease_seconds": LEASE_SECONDS, "max_attempts": MAX_ATTEMPTS, "backoff_seconds": 1}
        self.settings, self.model = settings.model_copy(update=limits), str(model)
        self.clock, self.storage = Clock(), FakeStorage(settings)
        self.outage_time = -math.inf  # when the database was last unreachable
        (settings.home / "run").mkdir(parents=True, exist_ok=True)
        self._runner, self._telemetry = asyncio.Runner(), Telemetry("trainer", settings)
        self.database = None
        self.restart()

    def restart(self):
        """Forgets everything that is not in the database, as a crash would."""
        if self.database:
            self.database.close()
        self.database = Database(self.settings, Path(service.__file__).parent)
        self.database.has_been_steady = lambda seconds: self.clock() > self.outage_time + seconds
        peers = types.SimpleNamespace(storage=self.storage, scorer=FakeScorer())
        host = types.SimpleNamespace(
            settings=self.settings, peers=peers, telemetry=self._telemetry, locks=lambda _: KeyedLocks()
        )
        self.servicer = service.Trainer(host, self.database, [Device("cpu", "a test's CPU", PLENTY)], self.clock)

    def close(self):
        self._runner.close()
        self.database.close()
        self._telemetry.shutdown()

    def run(self, coroutine):
        return self._runner.run(coroutine)

    def call(self, method, request, hub_token=""):
        context = types.SimpleNamespace(invocation_metadata=lambda: [("hub-token", hub_token)])
        return self.run(getattr(self.servicer, method)(request, context))

    def expire_leases(self):
        self.run(self.servicer.leases.expire())

    def worker(self, name="one", devices=("cpu",), memory_bytes=PLENTY, threads=1):
        return FakeWorker(self, name, devices, memory_bytes, threads)

    def draft(self):
        """A draft whose contents are unique."""
        folder = self._new_folder()
        (folder / "file.json").write_text(f'"{folder.name}"')
        return artifacts.draft_of(folder, self.settings)

    def checkpoint(self, steps):
        return News(checkpoint={"steps": steps, "draft": self.draft()})

    def result(self):
        return News(result={"model": self.draft()})

    def phase(self, key="1-sample"):
        return News(phase={"key": key, "draft": self.draft()})

    def train(self, hub_token="", validate_only=False, **spec):
        write_rows((folder := self._new_folder()) / "rows.jsonl", FACTS)
        drafts.commit(self.storage.store, draft := artifacts.draft_of(folder, self.settings))
        data = {"upload": artifacts.digest_of(draft.files), "name": "rows.jsonl"}
        request = job_pb2.CreateTrainingJobRequest(model=self.model, data=data, spec=spec, validate_only=validate_only)
        return self.call("CreateTrainingJob", request, hub_token)

    def merge(self):
        request = job_pb2.CreateMergeJobRequest()
        models = [{"model": self.model, "parameters": {"weight": 1}}]
        request.recipe.update({"merge_method": "linear", "models": models})
        return self.call("CreateMergeJob", request)

    def get(self, job):
        return self.call("GetJob", job_pb2.GetJobRequest(name=job.name))

    def jobs(self):
        return [job.job_id for job in self.call("ListJobs", job_pb2.ListJobsRequest()).jobs]

    def queue(self):
        return self.call("GetQueue", job_pb2.GetQueueRequest())

    def cancel(self, job):
        return self.call("CancelJob", job_pb2.CancelJobRequest(name=job.name))

    def retry(self, job):
        return self.call("RetryJob", job_pb2.RetryJobRequest(name=job.name))

    def teardown(self, job):
        return self.call("TeardownJob", job_pb2.TeardownJobRequest(name=job.name))

    def log(self, job):
        return self._messages(self.servicer.WatchJob(job_pb2.WatchJobRequest(name=job.name, once=True), None))

    def create_panel(self, arms=("ks", "nbs"), rounds=1, **training):
        prompts = [{"chat_history": [{"sender": "user", "message": f"The storm of day {day}?"}]} for day in range(4)]
        spec = panel_pb2.PanelSpec(
            model=self.model,
            prompts=prompts[:2],
            held_out=prompts[2:],
            objectives=[{"name": "brevity"}, {"name": "repetition"}],
            chains=[{"arm": arm} for arm in arms],
            rounds=rounds,
            generation_params={"max_input_tokens": 64, "max_output_tokens": 8},
            training=training,
        )
        return self.call("CreatePanel", panel_pb2.CreatePanelRequest(spec=spec))

    def start_panel(self, **settings):
        """A new panel whose base has been measured, so that its chains can be claimed."""
        panel, worker = self.create_panel(**settings), self.worker()
        worker.report(worker.claim(), News(round={}), News(result={}))
        return self.get_panel(panel)

    def get_panel(self, panel):
        return self.call("GetPanel", panel_pb2.GetPanelRequest(name=panel.name))

    def retry_panel(self, panel):
        return self.call("RetryPanel", panel_pb2.RetryPanelRequest(name=panel.name))

    def cancel_panel(self, panel):
        return self.call("CancelPanel", panel_pb2.CancelPanelRequest(name=panel.name))

    def teardown_panel(self, panel):
        return self.call("TeardownPanel", panel_pb2.TeardownPanelRequest(name=panel.name))

    def panel_log(self, panel):
        return self._messages(self.servicer.WatchPanel(panel_pb2.WatchPanelRequest(name=panel.name, once=True), None))

    def _messages(self, stream):
        async def collect():
            return [event.message async for update in stream for event in update.events]

        return self.run(collect())

    def _new_folder(self):
        (folder := self.settings.home / "run" / uuid.uuid4().hex).mkdir()
        return folder


class FakeWorker:
    def __init__(self, trainer, name, devices, memory_bytes, threads):
        self._trainer = trainer
        self._name, self._devices, self._memory_bytes, self._threads = name, devices, memory_bytes, threads
        self._sent = collections.Counter()

    def request(self, running=(), busy=()):
        devices = [{"name": name, "memory_bytes": self._memory_bytes, "busy": name in busy} for name in self._devices]
        worker = job_pb2.Worker(name=self._name, threads=self._threads, devices=devices)
        return ClaimJobRequest(worker=worker, running=running)

    def claim(self, running=(), busy=()):
        """Returns None if there is nothing to do."""
        claim = self._trainer.call("ClaimJob", self.request(running, busy))
        return claim if claim.HasField("order") else None

    def report(self, claim, *updates, sent_before=None):
        """With `sent_before`, resends updates from that position."""
        job_id, token = claim.order.job.job_id, claim.order.token
        start = self._sent[job_id, token] if sent_before is None else sent_before
        self._trainer.call("ReportJob", ReportJobRequest(job_id=job_id, token=token, sent_before=start, news=updates))
        self._sent[job_id, token] = start + len(updates)


def failure(message, **flags):
    return News(stopped={"failure": {"message": message}, **flags})

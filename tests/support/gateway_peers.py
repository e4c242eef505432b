"""In-memory stand-ins for the services that the gateway calls. A test can make any RPC fail or pause."""

import asyncio
import collections
import inspect
import shutil
import tempfile
from pathlib import Path

from greenroom.core.errors import Aborted, NotFound
from greenroom.core.names import JobName, fingerprint
from greenroom.stores import artifacts
from greenroom.stores.open_store import open_store
from greenroom.v1 import arena_pb2, deployer_pb2, job_pb2, quantizer_pb2, scorer_pb2, storage_pb2, stress_checker_pb2
from greenroom.v1.generation_pb2 import Reply, ReplyUpdate
from greenroom.v1.resources_pb2 import Artifact, Draft, File


class Pause:
    """Holds up the calls of one RPC until `resume` is called."""

    def __init__(self):
        self.reached, self.resumed = asyncio.Event(), asyncio.Event()
        self.resume = self.resumed.set


class FakePeers:
    def __init__(self, settings, model):
        self.requests = collections.defaultdict(list)  # by RPC
        self._errors, self._pauses = collections.defaultdict(list), {}
        self.down = set()  # the services that fail their health check
        self.storage = _Stub(self, FakeStorage())
        self.quantizer = _Stub(self, FakeQuantizer())
        self.deployer = _Stub(self, FakeDeployer())
        self.stress_checker = _Stub(self, FakeStressChecker())
        self.scorer = _Stub(self, FakeScorer())
        self.trainer = _Stub(self, FakeTrainer(settings, model))

    def predictor(self, address):
        return _Stub(self, FakePredictor())

    def required(self, service):
        return service

    async def is_serving(self, address):
        return address not in self.down

    def fail(self, rpc, error, times=1):
        self._errors[rpc] += [error] * times

    def pause(self, rpc):
        self._pauses[rpc] = Pause()
        return self._pauses[rpc]

    async def intercept(self, rpc, request):
        self.requests[rpc].append(type(request).FromString(request.SerializeToString()))
        if pause := self._pauses.get(rpc):
            pause.reached.set()
            await pause.resumed.wait()
        if self._errors[rpc]:
            raise self._errors[rpc].pop(0)


class _Stub:
    """Gives a fake's methods the calling convention of a gRPC stub. The fake's state is under `fake`."""

    def __init__(self, peers, fake):
        self._peers, self.fake = peers, fake

    def __getattr__(self, rpc):
        method = getattr(self.fake, rpc)

        async def unary(request, **options):
            await self._peers.intercept(rpc, request)
            return method(request)

        async def updates(request):
            await self._peers.intercept(rpc, request)
            async for update in method(request):
                yield update

        return (lambda request, **options: _Stream(updates(request))) if inspect.isasyncgenfunction(method) else unary


class _Stream:
    def __init__(self, updates):
        self._updates = updates

    def __aiter__(self):
        return self._updates

    def cancel(self):
        pass


class FakeStorage:
    def __init__(self):
        self.holds = collections.defaultdict(set)  # digests, by holder

    def CreateArtifact(self, request):
        digest = artifacts.digest_of(request.draft.files)
        self.holds[request.holder].add(digest)
        return storage_pb2.CreateArtifactResponse(artifact=Artifact(digest=digest, files=request.draft.files))

    def HoldArtifact(self, request):
        self.holds[request.holder].add(request.digest)

    def ReleaseArtifacts(self, request):
        self.holds.pop(request.holder, None)

    def CollectGarbage(self, request):
        return storage_pb2.Garbage()


class FakeQuantizer:
    def __init__(self):
        self.kl = 0.0
        self.rounds_all_alike = False  # whether all sources quantize to the same weights

    async def Quantize(self, request):
        content = fingerprint(request.profile, self.rounds_all_alike or request.source)
        draft = Draft(key=content, files=[File(path="model.safetensors", size_bytes=1, sha256=content)])
        yield quantizer_pb2.QuantizeResponse(
            result={"draft": draft, "receipt": {"profile": request.profile, "kl": self.kl}}
        )


class FakeDeployer:
    def __init__(self):
        self.holds = {}  # the deployment's name, by holder

    def RenderTemplate(self, request):
        return deployer_pb2.Template(
            deployment_id=fingerprint(request.artifact_digest, request.endpoint)[:8],
            artifact_digest=request.artifact_digest,
            endpoint=request.endpoint,
        )

    async def CreateDeployment(self, request):
        name = self.holds[request.holder] = f"deployments/{request.template.deployment_id}"
        yield deployer_pb2.CreateDeploymentResponse(result={"name": name, "device": "cpu", "pid": 1})

    def WaitDeployment(self, request):
        if request.name not in self.holds.values():
            raise NotFound(f"there is no deployment {request.name}")
        return deployer_pb2.Deployment(name=request.name, address="predictor")

    def ReleaseDeployment(self, request):
        self.holds.pop(request.holder, None)


class FakePredictor:
    """Replies with the name of the deployment that was asked."""

    def Predict(self, request):
        return Reply(model_output=request.deployment, candidates=[{"text": request.deployment}])

    async def StreamPredict(self, request):
        yield ReplyUpdate()


class FakeStressChecker:
    async def RunStressCheck(self, request):
        yield stress_checker_pb2.RunStressCheckResponse(result={"requests": 1, "percentiles": {"90": 0.1}})

    async def RunLoadTest(self, request):
        """Each client adds two seconds of latency."""
        test = {"seconds": [2 * request.clients], "first_token_seconds": [1], "throughput": 0.5}
        yield stress_checker_pb2.RunLoadTestResponse(result=test)


class FakeScorer:
    def __init__(self):
        self.votes, self.safety_score, self.twins_hash = [], 1.0, ""
        self.verdicts = collections.defaultdict(lambda: "undecided")  # by the first submission of a comparison

    def add_vote(self):
        number = len(self.votes)
        conversation = {"chat_history": [{"sender": "user", "message": f"Question {number}"}]}
        sides = {"left": {"text": "Good"}, "right": {"text": "Bad"}}
        self.votes.append(arena_pb2.Battle(name=str(number), conversation=conversation, winner="WINNER_LEFT", **sides))

    async def ScoreSafety(self, request):
        yield scorer_pb2.ScoreSafetyResponse(result={"score": self.safety_score})

    def ListBattles(self, request):
        return arena_pb2.ListBattlesResponse(battles=self.votes)

    def Rate(self, request):
        if request.twins_hash not in ("", self.twins_hash) and not request.twins:
            raise Aborted("send the twins")
        self.twins_hash = request.twins_hash
        return arena_pb2.Leaderboard()

    def Weigh(self, request):
        first, second, judge = request.request.first, request.request.second, request.request.judge
        return arena_pb2.Comparison(first=first, second=second, judge=judge, verdict=self.verdicts[first])

    def FindUnderperformers(self, request):
        losers = [name for name in request.deployed if self.verdicts[name] == "worse"]
        best = next(name for name in request.deployed if name not in losers)
        return scorer_pb2.FindUnderperformersResponse(evidence=[{"first": name, "second": best} for name in losers])

    def DescribeJudge(self, request):
        return scorer_pb2.JudgeFacts(title=request.judge)

    def FindBattles(self, request):
        return scorer_pb2.BattleNames()

    def JudgeBattles(self, request):
        return scorer_pb2.JudgeBattlesResponse(judge=request.judge, votes=len(request.battles))


class FakeTrainer:
    """As in the real trainer, a job's id is a hash of its model, data and settings. A job ends when it is watched."""

    def __init__(self, settings, model):
        self._settings, self._model, self.jobs = settings, model, {}

    def CreateTrainingJob(self, request):
        name = JobName(fingerprint(request.model, request.data.upload, request.spec))
        new = job_pb2.Job(name=name, job_id=name.id, model_name="trained", developer_uid=request.developer_uid)
        job = self.jobs.setdefault(name, new)
        if job.status != job.STATUS_DONE:
            job.status = job.STATUS_QUEUED
        return job

    def GetJob(self, request):
        return self.jobs[request.name]

    def GetQueue(self, request):
        return job_pb2.Queue(jobs=[job for job in self.jobs.values() if job.status == job.STATUS_QUEUED])

    def CancelJob(self, request):
        self.jobs[request.name].status = job_pb2.Job.STATUS_CANCELLED
        return self.jobs[request.name]

    async def WatchJob(self, request):
        job = self.jobs[request.name]
        yield job_pb2.WatchJobResponse(job=job)
        if job.status == job.STATUS_QUEUED:
            job.status, job.artifact.digest = job.STATUS_DONE, self._store_result(job.job_id)
            yield job_pb2.WatchJobResponse(job=job)

    def _store_result(self, job_id):
        store = open_store(self._settings.store_uri, self._settings)
        with tempfile.TemporaryDirectory(dir=self._settings.home) as scratch:
            folder = shutil.copytree(self._model, Path(scratch, "model"))
            (folder / "job.txt").write_text(job_id)
            files = [artifacts.file_of(path.name, path) for path in sorted(folder.iterdir())]
            digest = artifacts.digest_of(files)
            for file in files:
                store.write(f"{artifacts.artifact_prefix(digest)}/{file.path}", (folder / file.path).read_bytes())
        artifacts.write_manifest(store, files)
        return digest

"""A loaded model: formats a request's prompt, samples N replies, scores them, and returns the best."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable

from greenroom.core.aio.tasks import stream_callbacks
from greenroom.core.errors import Fault, raise_faults
from greenroom.core.io.proto_json import field_or_none
from greenroom.core.progress import ignore_progress
from greenroom.core.settings import Settings
from greenroom.engine.device import DeviceThread
from greenroom.engine.engine import CHUNK_TOKENS, Engine
from greenroom.engine.loading import load_runner
from greenroom.engine.request import Request, SamplingParams, Sequence
from greenroom.engine.rewards import likelihood
from greenroom.formats import footprint, profiles
from greenroom.formats.checkpoint import ADAPTER_WEIGHTS, inspect
from greenroom.predictor.activity import Activity
from greenroom.predictor.external_engine import ExternalEngine
from greenroom.predictor.external_process import ExternalProcess, wait_until_ready
from greenroom.predictor.generation_task import build_task
from greenroom.predictor.rewards import RewardModelCache
from greenroom.predictor.sampler import OnPieces, Sampler
from greenroom.prompts.dialogue import as_conversation
from greenroom.prompts.prompter import Prompter
from greenroom.prompts.spec import reward_of, with_defaults
from greenroom.stores.source import Source
from greenroom.v1.generation_pb2 import Reply, ReplyUpdate
from greenroom.v1.predictor_pb2 import PredictRequest
from greenroom.v1.submission_pb2 import Spec
from greenroom.workers.device_sharing import DeviceLock


class Model:
    def __init__(
        self,
        source: Source,
        device: str,
        device_bytes: int,
        settings: Settings,
        engine: str = "",
        reward: Source | None = None,
        leased_bytes: int = 0,
        engine_url: str = "",
    ) -> None:
        """`engine` names an external server from the settings. It is started here unless `engine_url` is given.

        `reward` is the reward model for requests that do not name one.
        """
        checkpoint = inspect(source)
        raise_faults(checkpoint.faults or profiles.candidates(profiles.AUTO, checkpoint)[1])
        if ADAPTER_WEIGHTS in checkpoint.shards:
            raise_faults([Fault("model", "an adapter has to be merged first, by `greenroom quantize` or `submit`")])
        self._settings, self._config, self._prompter = settings, checkpoint.config, Prompter(source)
        self.activity = Activity(settings.home)
        self._thread = DeviceThread(DeviceLock(settings.home).held)
        self._rewards = RewardModelCache(self._thread, device, settings, reward)
        shards = [source.fetch(shard, ignore_progress) for shard in checkpoint.shards if not engine_url]
        self._process = ExternalProcess(engine, shards[0].parent, settings) if engine and not engine_url else None
        if engine_url:
            wait_until_ready(f"{engine_url}/v1/models", "", math.inf)  # the pod's startup probe limits the wait
        url, key = (self._process.url, self._process.key) if self._process else (engine_url, "")
        self._external = ExternalEngine(engine, url, key, settings.max_waiting) if engine else None
        if not engine:
            cache_bytes = footprint.cache_bytes(self._config, device_bytes, device == "cpu", settings)
            max_bytes = max(leased_bytes, device_bytes // 4)
            runner = self._thread.run_unlocked(lambda: load_runner(shards, device, cache_bytes, max_bytes)).result()
            self._engine = Engine(runner, self._thread, settings.max_waiting, CHUNK_TOKENS[device])
            # A warm-up request compiles the kernels and proves that the model runs, before it is reported as ready.
            warmup = SamplingParams(2, top_k=2, ignore_eos=True)
            prompt = [0] * min(80, max(3, self._config.context or 80) - 2)
            self._engine.submit(Request(prompt, warmup, self._prompter.tokenizer, uses_cache=False)).result()

    def default_request(self, spec: Spec) -> PredictRequest:
        """Returns a request with the settings that a submission of this spec would have, and no prompt."""
        return PredictRequest(
            generation_params=with_defaults(spec, self._prompter.has_chat_template)[0],
            formatter=field_or_none(spec, "formatter"),
            chat_template_kwargs=self._prompter.variables(spec),
            reward=reward_of(spec),
        )

    async def reply(self, request: PredictRequest, on_pieces: OnPieces | None = None) -> Reply:
        async with self.activity.request(request.background):
            start = time.monotonic()
            reward = await self._rewards.get(request.reward.artifact_digest) if request.HasField("reward") else None
            arrival = time.monotonic()  # loading a reward model counts as queue time
            prompt, task = await asyncio.to_thread(build_task, request, self._prompter, self._config, self._settings)
            sampler = Sampler(self._generate, self._prompter.tokenizer, task, on_pieces)
            completions = await sampler.run()
            scores = [likelihood(c.reply) for c in completions]
            if reward:
                conversation = as_conversation(request.messages) if request.HasField("messages") else None
                context = field_or_none(request, "conversation") or conversation or prompt.text
                texts = [c.reply.text for c in completions]
                scoring = self._thread.run(lambda: reward.scores(request.reward, context, texts))
                scores = await asyncio.wrap_future(scoring)
        candidates = [completion.as_candidate(score) for completion, score in zip(completions, scores, strict=True)]
        first = sampler.requests[0]
        return Reply(
            model_input=prompt.text,
            model_output=max(candidates, key=lambda candidate: candidate.reward).text,
            candidates=candidates,
            dropped=prompt.dropped,
            input_tokens=len(prompt.token_ids),
            output_tokens=sum(len(c.reply.token_ids) + c.reasoning_tokens for c in completions),
            cached_tokens=min(first.cached, len(prompt.token_ids)),
            queue_seconds=first.queue_seconds + arrival - start,
            first_token_seconds=first.first_token_time - start,
        )

    def stream(self, request: PredictRequest) -> AsyncGenerator[ReplyUpdate, None]:
        async def answer(send: Callable[[ReplyUpdate], object]) -> ReplyUpdate:
            return ReplyUpdate(result=await self.reply(request, lambda pieces: send(ReplyUpdate(pieces=pieces))))

        return stream_callbacks(answer)

    async def failure(self) -> Exception:
        """Waits until the model can no longer answer, which happens only if an external server exits."""
        return await (self._process.watch() if self._process else asyncio.Future[Exception]())

    def close(self) -> None:
        self._thread.close()
        if self._process:
            self._process.close()

    async def _generate(self, request: Request) -> list[Sequence]:
        if self._external:
            return await self._external.generate(request)
        return await asyncio.wrap_future(self._engine.submit(request))

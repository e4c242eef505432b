"""A loaded model: from a prompt to its best reply."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable

from greenroom.core.aio.tasks import telling
from greenroom.core.errors import Fault, refuse
from greenroom.core.io.proto_json import given
from greenroom.core.progress import unreported
from greenroom.core.settings import Settings
from greenroom.engine.device import DeviceThread
from greenroom.engine.engine import CHUNK_TOKENS, Engine
from greenroom.engine.loading import load_runner
from greenroom.engine.request import Request, SamplingParams, Sequence
from greenroom.engine.rewards import likelihood
from greenroom.formats import footprint, profiles
from greenroom.formats.checkpoint import ADAPTER_WEIGHTS, inspect
from greenroom.predictor.activity import Activity
from greenroom.predictor.external_engine import External
from greenroom.predictor.external_process import Child, answers
from greenroom.predictor.generation_task import task_of
from greenroom.predictor.rewards import Rewards
from greenroom.predictor.sampler import REASONS, Sampler, Tell
from greenroom.prompts.prompter import Prompter
from greenroom.prompts.script import as_conversation
from greenroom.prompts.spec import reward_of, with_defaults
from greenroom.stores.source import Source
from greenroom.v1.generation_pb2 import Candidate, Reply, ReplyUpdate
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
        """`engine` names a server of the operator's, which is started unless it has an `engine_url`.

        `reward` is for requests that name no artifact.
        """
        checkpoint = inspect(source)
        refuse(checkpoint.faults or profiles.candidates(profiles.AUTO, checkpoint)[1])
        if ADAPTER_WEIGHTS in checkpoint.shards:
            refuse([Fault("model", "an adapter has to be merged first, by `greenroom quantize` or `submit`")])
        self._settings, self._config, self._prompter = settings, checkpoint.config, Prompter(source)
        self.traffic = Activity(settings.home)
        self._thread = DeviceThread(DeviceLock(settings.home).held)
        self._rewards = Rewards(self._thread, device, settings, reward)
        shards = [source.fetch(shard, unreported) for shard in checkpoint.shards if not engine_url]
        self._server = Child(engine, shards[0].parent, settings) if engine and not engine_url else None
        if engine_url:
            answers(f"{engine_url}/v1/models", "", lambda: True)  # the pod's startup probe ends the wait
        url, key = (self._server.url, self._server.key) if self._server else (engine_url, "")
        self._external = External(engine, url, key, settings.max_waiting) if engine else None
        if not engine:
            cache_bytes = footprint.cache_bytes(self._config, device_bytes, device == "cpu", settings)
            max_bytes = max(leased_bytes, device_bytes // 4)
            runner = self._thread.run_unlocked(lambda: load_runner(shards, device, cache_bytes, max_bytes)).result()
            self._engine = Engine(runner, self._thread, settings.max_waiting, CHUNK_TOKENS[device])
            # Compiles the kernels, and shows that the model computes, before anyone is told that it is ready.
            trial, prompt = (
                SamplingParams(2, top_k=2, ignore_eos=True),
                [0] * min(80, max(3, self._config.context or 80) - 2),
            )
            self._engine.submit(Request(prompt, trial, self._prompter.tokenizer, uses_cache=False)).result()

    def request_of(self, spec: Spec) -> PredictRequest:
        """With the settings that a submission of this spec would have, and no prompt yet."""
        return PredictRequest(
            generation_params=with_defaults(spec, self._prompter.has_chat_template)[0],
            formatter=given(spec, "formatter"),
            chat_template_kwargs=self._prompter.variables(spec),
            reward=reward_of(spec),
        )

    async def reply(self, asked: PredictRequest, tell: Tell | None = None) -> Reply:
        async with self.traffic.request(asked.background):
            start = time.monotonic()
            reward = await self._rewards.get(asked.reward.artifact_digest) if asked.HasField("reward") else None
            arrival = time.monotonic()  # loading a reward model counts as waiting
            prompt, task = await asyncio.to_thread(task_of, asked, self._prompter, self._config, self._settings)
            sampler = Sampler(self._generate, self._prompter.tokenizer, task, tell, not asked.skip_cache)
            sampled = await sampler.run()
            scores = [likelihood(own.reply) for own in sampled]
            if reward:
                conversation = as_conversation(asked.messages) if asked.HasField("messages") else None
                context = given(asked, "conversation") or conversation or prompt.text
                texts = [own.reply.text for own in sampled]
                scores = await asyncio.wrap_future(
                    self._thread.run(lambda: reward.scores(asked.reward, context, texts))
                )
        candidates = [
            Candidate(
                text=reply.text,
                reasoning=reasoning,
                reward=score,
                token_ids=reply.token_ids,
                finish_reason=REASONS[reply.stopped],
            )
            for (reply, reasoning, _), score in zip(sampled, scores, strict=True)
        ]
        first = sampler.requests[0]
        return Reply(
            model_input=prompt.text,
            model_output=max(candidates, key=lambda candidate: candidate.reward).text,
            candidates=candidates,
            dropped=prompt.dropped,
            input_tokens=len(prompt.token_ids),
            output_tokens=sum(len(own.reply.token_ids) + own.reasoning_tokens for own in sampled),
            cached_tokens=min(first.cached, len(prompt.token_ids)),
            queue_seconds=first.queue_seconds + arrival - start,
            first_token_seconds=first.first_token_time - start,
        )

    def stream(self, asked: PredictRequest) -> AsyncGenerator[ReplyUpdate, None]:
        async def answer(tell: Callable[[ReplyUpdate], object]) -> ReplyUpdate:
            return ReplyUpdate(result=await self.reply(asked, lambda pieces: tell(ReplyUpdate(pieces=pieces))))

        return telling(answer)

    async def failure(self) -> Exception:
        """Waits until the model can no longer answer, which only another server's death brings about."""
        return await (self._server.watch() if self._server else asyncio.Future[Exception]())

    def close(self) -> None:
        self._thread.close()
        if self._server:
            self._server.close()

    async def _generate(self, request: Request) -> list[Sequence]:
        if self._external:
            return await self._external.generate(request)
        return await asyncio.wrap_future(self._engine.submit(request))

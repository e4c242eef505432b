"""A loaded model: from a prompt to its best reply."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable

from greenroom.core.chores import telling
from greenroom.core.documents import given, to_document
from greenroom.core.errors import Fault, refuse
from greenroom.core.reports import unreported
from greenroom.core.settings import Settings
from greenroom.engine.device import DeviceThread
from greenroom.engine.engine import CHUNK_TOKENS, Engine
from greenroom.engine.loading import load_runner
from greenroom.engine.request import News, Request, Sampling, Sequence
from greenroom.engine.rewards import likelihood
from greenroom.formats import footprint, profiles
from greenroom.formats.checkpoint import ADAPTER_WEIGHTS, inspect
from greenroom.predictor.external import External
from greenroom.predictor.rewards import Rewards
from greenroom.predictor.servers import Child, answers
from greenroom.predictor.traffic import Traffic
from greenroom.prompts.prompter import Prompt, Prompter
from greenroom.prompts.spec import spec_faults, with_defaults
from greenroom.stores.source import Source
from greenroom.v1.generation_pb2 import Candidate, Reply, ReplyUpdate
from greenroom.v1.predictor_pb2 import PredictRequest
from greenroom.v1.submission_pb2 import Spec
from greenroom.workers.turns import DeviceTurn

REASONS = {
    None: Candidate.FINISH_REASON_UNSPECIFIED,
    True: Candidate.FINISH_REASON_STOP,
    False: Candidate.FINISH_REASON_LENGTH,
}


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
        self.has_chat_template = self._prompter.has_chat_template
        self.traffic = Traffic(settings.home)
        self._thread = DeviceThread(DeviceTurn(settings.home).held)
        self._rewards = Rewards(self._thread, device, settings, reward)
        shards = [source.fetch(shard, unreported) for shard in checkpoint.shards if not engine_url]
        self._server = Child(engine, shards[0].parent, settings) if engine and not engine_url else None
        if engine_url:
            answers(f"{engine_url}/v1/models", lambda: True)  # the pod's startup probe ends the wait
        url = self._server.url if self._server else engine_url
        self._external = External(engine, url, settings.max_waiting) if engine else None
        if not engine:
            cache_bytes = footprint.cache_bytes(self._config, device_bytes, device == "cpu", settings)
            most_bytes = max(leased_bytes, device_bytes // 4)
            runner = self._thread.run_at_once(lambda: load_runner(shards, device, cache_bytes, most_bytes)).result()
            self._engine = Engine(runner, self._thread, settings.max_waiting, CHUNK_TOKENS[device])
            # Compiles the kernels, and shows that the model computes, before anyone is told that it is ready.
            trial, prompt = Sampling(2, top_k=2, ignore_eos=True), [0] * min(80, max(3, self._config.context or 80) - 2)
            self._engine.submit(Request(prompt, trial, self._prompter.tokenizer, uses_cache=False)).result()

    async def reply(self, asked: PredictRequest, on_news: Callable[[list[News]], object] | None = None) -> Reply:
        async with self.traffic.request(asked.background):
            start = time.monotonic()
            reward = await self._rewards.get(asked.reward.artifact_digest) if asked.HasField("reward") else None
            arrival = time.monotonic()  # loading a reward model counts as waiting
            prompt, sampling = await asyncio.to_thread(self._prepare, asked)
            request = Request(prompt.token_ids, sampling, self._prompter.tokenizer, on_news, not asked.skip_cache)
            replies = await self._generate(request)
            scores = list(map(likelihood, replies))
            if reward:
                context, texts = given(asked, "conversation") or prompt.text, [reply.text for reply in replies]
                scores = await asyncio.wrap_future(
                    self._thread.run(lambda: reward.scores(asked.reward, context, texts))
                )
        candidates = [
            Candidate(text=reply.text, reward=score, token_ids=reply.token_ids, finish_reason=REASONS[reply.stopped])
            for reply, score in zip(replies, scores, strict=True)
        ]
        return Reply(
            model_input=prompt.text,
            model_output=max(candidates, key=lambda candidate: candidate.reward).text,
            candidates=candidates,
            input_tokens=len(prompt.token_ids),
            output_tokens=sum(len(reply.token_ids) for reply in replies),
            cached_tokens=request.cached,
            queue_seconds=request.waited + arrival - start,
            first_token_seconds=request.first_token_time - start,
        )

    def stream(self, asked: PredictRequest) -> AsyncGenerator[ReplyUpdate, None]:
        async def answer(tell: Callable[[ReplyUpdate], object]) -> ReplyUpdate:
            return ReplyUpdate(result=await self.reply(asked, lambda news: tell(_update(news))))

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

    def _prepare(self, asked: PredictRequest) -> tuple[Prompt, Sampling]:
        is_raw, config = not asked.HasField("conversation"), self._config
        spec = Spec(generation_params=asked.generation_params, formatter=given(asked, "formatter"))
        params, formatter = with_defaults(spec, self.has_chat_template)
        refuse(spec_faults(spec, self._settings))
        if is_raw:
            prompt = self._prompter.verbatim(list(asked.token_ids) or asked.text, self._settings.max_input_tokens)
        else:
            prompt = self._prompter.prompt(asked.conversation, formatter, params.max_input_tokens)
        if config.vocab_size and (token := max(prompt.token_ids)) >= config.vocab_size:
            refuse([Fault("prompt" if is_raw else "model", f"the model's embeddings do not have token {token}")])
        if config.context and 0 < config.context < len(prompt.token_ids) + params.max_output_tokens:
            sizes = f"{len(prompt.token_ids)} tokens and {params.max_output_tokens} for the reply"
            refuse([Fault("prompt", f"{sizes} are more than the model's context window of {config.context}")])
        own = {"seed": given(asked, "seed"), "ignore_eos": asked.ignore_eos, "continues_prompt": is_raw}
        return prompt, Sampling.of(**to_document(params), **own)


def _update(news: list[News]) -> ReplyUpdate:
    return ReplyUpdate(
        pieces=[ReplyUpdate.Piece(index=i, text=text, finish_reason=REASONS[end]) for i, text, end in news]
    )

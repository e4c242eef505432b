"""A loaded model: from a conversation to its best reply."""

import asyncio
import contextlib
import os
from typing import Any

from filelock import FileLock

from greenroom.core.documents import to_document
from greenroom.core.errors import Fault, refuse
from greenroom.core.names import fingerprint
from greenroom.core.settings import Settings
from greenroom.engine import rewards
from greenroom.engine.engine import Engine
from greenroom.engine.loading import load_runner
from greenroom.engine.request import Request, Sampling
from greenroom.formats import profiles
from greenroom.formats.checkpoint import ADAPTER_WEIGHTS, inspect
from greenroom.prompts.prompter import Prompter
from greenroom.prompts.spec import spec_faults, window_faults, with_defaults
from greenroom.stores.source import Source
from greenroom.v1.generation_pb2 import Candidate, Conversation, GenerationParams, Reply
from greenroom.v1.submission_pb2 import Spec


class Model:
    def __init__(self, source: Source, device: str, settings: Settings) -> None:
        checkpoint = inspect(source)
        refuse(checkpoint.faults or profiles.candidates(profiles.AUTO, checkpoint)[1])
        if ADAPTER_WEIGHTS in checkpoint.shards:
            refuse([Fault("model", "an adapter has to be merged first, by `greenroom quantize` or `submit`")])
        self._settings, self._config, self._prompter = settings, checkpoint.config, Prompter(source)
        shards = [source.fetch(shard, lambda *_: None) for shard in checkpoint.shards]
        self._engine = Engine(load_runner(shards, device), _turn(settings))
        # Compiles the kernels, and shows that the model computes, before anyone is told that it is ready.
        self._engine.submit(Request([0, 0], Sampling(2, best_of=2, ignore_eos=True), self._prompter.tokenizer)).result()

    async def reply(self, conversation: Conversation, spec: Spec, seed: int | None) -> Reply:
        params, formatter = with_defaults(spec, self._prompter.has_chat_template)
        refuse(spec_faults(spec, self._settings) + window_faults(params, self._config.context))
        prompt = await asyncio.to_thread(self._prompter.prompt, conversation, formatter, params.max_input_tokens)
        if self._config.vocab_size and (token := max(prompt.token_ids)) >= self._config.vocab_size:
            refuse([Fault("model", f"its tokenizer gives token {token}, which its embeddings do not have")])

        request = Request(prompt.token_ids, _sampling(params, seed), self._prompter.tokenizer)
        candidates = [
            Candidate(
                text=reply.text,
                reward=rewards.likelihood(reply),
                token_ids=reply.token_ids,
                finish_reason=Candidate.FINISH_REASON_STOP if reply.stopped else Candidate.FINISH_REASON_LENGTH,
            )
            for reply in await asyncio.wrap_future(self._engine.submit(request))
        ]
        return Reply(
            model_input=prompt.text,
            model_output=max(candidates, key=lambda candidate: candidate.reward).text,
            candidates=candidates,
            input_tokens=len(prompt.token_ids),
            queue_seconds=request.started - request.submitted,
        )

    def close(self) -> None:
        self._engine.close()


def _sampling(params: GenerationParams, seed: int | None) -> Sampling:
    values = to_document(params)
    del values["max_input_tokens"]  # the prompt has been cut to it
    return Sampling(stopping_words=tuple(values.pop("stopping_words")), seed=seed, **values)


def _turn(settings: Settings) -> contextlib.AbstractContextManager[Any]:
    """Predictors on one device take turns: two that spin on the same cores are both many times slower."""
    device = fingerprint(os.getenv("CUDA_VISIBLE_DEVICES", ""))[:8]
    return FileLock(settings.home / "run" / f"device-{device}.lock", poll_interval=0.005)

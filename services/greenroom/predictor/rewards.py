"""Reward models, loaded on first use and kept in an LRU cache."""

import asyncio
from concurrent.futures import Future
from pathlib import Path

import torch

from greenroom.core.errors import BadInput, Fault, raise_faults, under_field
from greenroom.core.io.proto_json import field_or_none
from greenroom.core.settings import Settings
from greenroom.engine.device import DeviceThread
from greenroom.engine.rewards import RewardClassifier
from greenroom.formats.classifier import as_folder, class_labels, inspect_classifier, max_positions, reward_faults
from greenroom.prompts.formatter import formatter_faults
from greenroom.prompts.reward_prompter import DEFAULT_TOKENS, RewardPrompter
from greenroom.prompts.tokenizer import Tokenizer
from greenroom.stores.artifacts import local_copy
from greenroom.stores.open_source import open_source
from greenroom.stores.source import Source
from greenroom.v1.generation_pb2 import Conversation, Reward

MAX_LOADED = 4


class RewardModel:
    def __init__(self, source: Source, device: str, settings: Settings) -> None:
        self._checkpoint = checkpoint = inspect_classifier(source)
        raise_faults(under_field("reward_model", checkpoint.faults))
        with as_folder(checkpoint) as folder:
            try:
                self._classifier = RewardClassifier(folder, torch.device(device))
                _convert_tokenizer(folder, folder / "converted")
                self._prompter = RewardPrompter(Tokenizer(open_source(str(folder / "converted"), "", settings)))
            except (BadInput, ValueError, OSError, ImportError, RuntimeError) as error:
                raise BadInput.of(Fault("reward_model", f"it cannot be loaded: {error}")) from None

    def scores(self, reward: Reward, context: Conversation | str, replies: list[str]) -> list[float]:
        raise_faults(reward_faults(self._checkpoint, reward) + formatter_faults(reward.formatter, "reward_formatter"))
        labels, unique = class_labels(self._checkpoint), list(dict.fromkeys(replies))
        label = labels.index(reward.label) if reward.label else len(labels) - 1
        limit = reward.max_input_tokens or min(DEFAULT_TOKENS, max_positions(self._checkpoint))
        inputs = self._prompter.inputs(context, unique, field_or_none(reward, "formatter"), limit)
        scores = {reply: self._classifier.score(ids, label) for reply, ids in zip(unique, inputs, strict=True)}
        return [scores[reply] for reply in replies]


def _convert_tokenizer(folder: Path, out: Path) -> None:
    """Writes tokenizer.json, which many older classifiers lack."""
    import transformers

    transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False).save_pretrained(out)


class RewardModelCache:
    def __init__(self, thread: DeviceThread, device: str, settings: Settings, default: Source | None) -> None:
        self._thread, self._device, self._settings = thread, device, settings
        self._default = self._start_loading(default).result() if default else None
        self._loaded: dict[str, RewardModel] = {}  # least recently used first
        self._loading = asyncio.Lock()

    async def get(self, digest: str) -> RewardModel | None:
        if not digest:
            return self._default
        if not (model := self._loaded.pop(digest, None)):
            model = await asyncio.shield(self._load(digest))  # or callers with short deadlines would never get it
        self._loaded[digest] = model
        return model

    async def _load(self, digest: str) -> RewardModel:
        async with self._loading:
            if digest not in self._loaded:
                folder = await asyncio.to_thread(local_copy, digest, self._settings)
                if len(self._loaded) >= MAX_LOADED:
                    del self._loaded[next(iter(self._loaded))]
                loading = self._start_loading(open_source(str(folder), "", self._settings))
                self._loaded[digest] = await asyncio.wrap_future(loading)
            return self._loaded[digest]

    def _start_loading(self, source: Source) -> Future[RewardModel]:
        return self._thread.run_unlocked(lambda: RewardModel(source, self._device, self._settings))

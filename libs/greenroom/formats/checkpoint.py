"""Reads and validates a checkpoint's config and tensor headers, without reading its weights."""

import json
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from pydantic import ValidationError

from greenroom.core.errors import Fault
from greenroom.core.names import fingerprint
from greenroom.core.units import MIB
from greenroom.formats.adapter import LoraDelta, embedding_and_head, merge_plan
from greenroom.formats.config import ModelConfig, causal_models
from greenroom.formats.families import Json
from greenroom.formats.layout import mismatches
from greenroom.formats.tensors import FLOATS, Tensor, read_header
from greenroom.stores.source import ADAPTER_CONFIG, CHECKPOINT_FILE, Source

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
OPTIMIZER = "optimizer.safetensors"  # beside the weights, in a job's checkpoint
SHARD = re.compile(r"model-(\d{5})-of-(\d{5})\.safetensors")
PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
MAX_JSON_BYTES = 64 * MIB
# Causal masks and rotary tables that older checkpoints store beside their parameters.
BUFFER = re.compile(r".*\.(attn\.bias|attention\.bias|masked_bias|inv_freq|weight_scale|weight_shape)")


@dataclass
class Checkpoint:
    source: Source
    raw_config: Json = field(default_factory=dict)
    config: ModelConfig = field(default_factory=ModelConfig)
    shards: list[str] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)
    deltas: dict[str, LoraDelta] = field(default_factory=dict)  # an adapter's updates, by the name of their tensor
    faults: list[Fault] = field(default_factory=list)
    merge_version: int = 1  # increase it when an adapter's merged weights change, so that no cached result is reused

    @property
    def has_head(self) -> bool:
        """Whether it stores an LM head, which `transformers` then uses even if the config says that it is tied."""
        head = embedding_and_head(self.tensors)[1]
        return any(tensor.name == head for tensor in self.tensors)

    @property
    def side_files(self) -> list[str]:
        """The tokenizer and the other small files that go with the weights."""
        names = (name for name in self.source.files if CHECKPOINT_FILE.fullmatch(name))
        return sorted(name for name in names if name not in (CONFIG, ADAPTER_CONFIG) and ".safetensors" not in name)

    @property
    def files(self) -> list[str]:
        """The names of all the model's files."""
        return [CONFIG, *self.side_files, *self.shards, *(n for n in (INDEX, ADAPTER_CONFIG) if n in self.source.files)]

    @property
    def size(self) -> int:
        return sum(tensor.size for tensor in self.tensors)

    @property
    def parameters(self) -> int:
        tied = {"lm_head.weight"} if self.config.tie_word_embeddings else set()
        counted = [t for t in self.tensors if t.name not in tied and not BUFFER.fullmatch(t.name)]
        packed = sum(t.size for t in counted if t.name.endswith(".weight_packed"))
        unpacked = sum(t.elements for t in counted if not t.name.endswith("_packed"))
        return packed * self.config.weights_per_byte + unpacked

    @property
    def dtype(self) -> str:
        """The dtype of the largest float tensor."""
        return max(((t.elements, t.dtype) for t in self.tensors if t.dtype in FLOATS), default=(0, "F32"))[1]

    def add_fault(self, description: str) -> None:
        self.faults.append(Fault("model", description))


def inspect(source: Source) -> Checkpoint:
    """Reads a causal LM or an adapter. Every fault that is found is collected in `faults`, and none is raised."""
    checkpoint = read_checkpoint(source, _check_architecture)
    if not checkpoint.faults and ADAPTER_CONFIG in source.files:
        _read_adapter(checkpoint)
    if not checkpoint.faults:
        checkpoint.faults += [Fault("model", text) for text in mismatches(checkpoint.config, checkpoint.tensors)]
    return checkpoint


def read_checkpoint(source: Source, check_architecture: Callable[[Checkpoint], None]) -> Checkpoint:
    """Reads the config and tensor headers of any kind of model."""
    checkpoint = Checkpoint(source)
    if _read_config(checkpoint):
        check_architecture(checkpoint)
    _read_weights(checkpoint)
    return checkpoint


def content_hash(checkpoint: Checkpoint) -> str:
    """Identifies a checkpoint by its content, wherever it is stored."""
    return with_merge_version(files_hash(checkpoint), checkpoint)


def with_merge_version(files: str, checkpoint: Checkpoint) -> str:
    """Turns a `files_hash` into a `content_hash`."""
    return files if checkpoint.merge_version == 1 else fingerprint(files, checkpoint.merge_version)


def files_hash(checkpoint: Checkpoint) -> str:
    names = checkpoint.files
    with ThreadPoolExecutor(4) as pool:
        content = fingerprint(*zip(names, pool.map(checkpoint.source.content_id, names), strict=True))
    checkpoint.source.check_unchanged()
    return content


def untied(config: Json) -> Json:
    """Returns the config with `tie_word_embeddings` turned off."""
    inner = {"text_config": untied(config["text_config"])} if isinstance(config.get("text_config"), dict) else {}
    return config | inner | {"tie_word_embeddings": False}


def read_json(source: Source, name: str) -> Json:
    """Reads a JSON object from a file. Raises ValueError with a message for the user."""
    if name not in source.files:
        raise ValueError(f"{name} is missing")
    if source.files[name].size > MAX_JSON_BYTES:
        raise ValueError(f"{name} is over the limit of {MAX_JSON_BYTES // MIB} MiB")
    try:
        document = json.loads(source.read(name))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise ValueError(f"{name} does not hold a JSON object")
    return document


def _read_config(checkpoint: Checkpoint) -> bool:
    try:
        raw = checkpoint.raw_config = read_json(checkpoint.source, CONFIG)
        text_model = raw["text_config"] if isinstance(raw.get("text_config"), dict) else {}
        checkpoint.config = ModelConfig.model_validate(text_model | raw)
    except ValidationError as error:
        for problem in error.errors():
            checkpoint.add_fault(f"{CONFIG}: {problem['loc'][0]}: {problem['msg']}")
    except ValueError as error:
        checkpoint.add_fault(str(error))
    return not checkpoint.faults


def _check_architecture(checkpoint: Checkpoint) -> None:
    config = checkpoint.config
    built_in = causal_models().get(config.model_type)
    # Repos such as Phi-3 still ship remote code for a model that transformers has built in.
    remote = str((config.auto_map or {}).get("AutoModelForCausalLM", ""))
    if config.auto_map and (not built_in or (remote and not remote.endswith(f"_{config.model_type}.{built_in}"))):
        checkpoint.add_fault("it needs remote code (auto_map in config.json), which Greenroom never runs")
    if not built_in or config.architecture not in causal_models().values():
        checkpoint.add_fault(
            f"unknown architecture {config.architecture} (model_type {config.model_type!r}): "
            "not a causal language model of the installed transformers"
        )


def _read_weights(checkpoint: Checkpoint) -> None:
    source = checkpoint.source
    try:
        checkpoint.shards, weight_map = _find_shards(source)
    except ValueError as error:
        checkpoint.add_fault(str(error))
        return

    def read(shard: str) -> list[Tensor] | str:
        if not shard.endswith(".safetensors") or not CHECKPOINT_FILE.fullmatch(shard):
            return f"{INDEX} names {shard!r}, which is not a safetensors file in the model's own folder"
        if shard not in source.files:
            return f"shard {shard} is missing"
        try:
            return read_header(shard, source.files[shard].size, source.read)
        except ValueError as error:
            return f"shard {shard} {error}"

    tensors: dict[str, Tensor] = {}
    with ThreadPoolExecutor(8) as pool:
        for shard, found in zip(checkpoint.shards, pool.map(read, checkpoint.shards), strict=True):
            if isinstance(found, str):
                checkpoint.add_fault(found)
                continue
            tensors |= {t.name: t for t in found if weight_map.get(t.name, shard) == shard}
            if absent := [name for name, file in weight_map.items() if file == shard and name not in tensors]:
                checkpoint.add_fault(f"shard {shard} lacks {len(absent)} of its tensors, such as {absent[0]}")
    checkpoint.tensors = list(tensors.values())


def _read_adapter(checkpoint: Checkpoint) -> None:
    source = checkpoint.source
    try:
        if ADAPTER_WEIGHTS not in source.files:
            raise ValueError(f"has no {ADAPTER_WEIGHTS}; pickled weights are never read")
        adapter = read_header(ADAPTER_WEIGHTS, source.files[ADAPTER_WEIGHTS].size, source.read)
        merge = merge_plan(read_json(source, ADAPTER_CONFIG), adapter, checkpoint.tensors)
        checkpoint.tensors, checkpoint.deltas = merge.tensors, merge.deltas
        changed = {t.name for t in merge.tensors if t.file == ADAPTER_WEIGHTS or t.name in merge.deltas}
        changes_pair = not changed.isdisjoint(embedding_and_head(merge.tensors))
        if merge.unties or (checkpoint.config.tie_word_embeddings and changes_pair and checkpoint.has_head):
            checkpoint.raw_config, checkpoint.config.tie_word_embeddings = untied(checkpoint.raw_config), False
        if merge.unties or any(delta.init for delta in merge.deltas.values()):
            checkpoint.merge_version = 2
        checkpoint.shards.append(ADAPTER_WEIGHTS)
    except (ValueError, TypeError, AttributeError, re.error) as error:
        checkpoint.add_fault(f"the adapter {error}")


def _find_shards(source: Source) -> tuple[list[str], dict[str, str]]:
    """Returns the expected shard names, and the index's weight map if there is one."""
    if WEIGHTS in source.files:
        return [WEIGHTS], {}
    if INDEX in source.files:
        weight_map = read_json(source, INDEX).get("weight_map")
        if not (isinstance(weight_map, dict) and weight_map and all(isinstance(v, str) for v in weight_map.values())):
            raise ValueError(f"{INDEX} has no weight_map from tensors to files")
        return sorted(set(weight_map.values())), weight_map
    if counts := [int(match[2]) for name in source.files if (match := SHARD.fullmatch(name))]:
        return [shard_name(number, max(counts)) for number in range(1, max(counts) + 1)], {}
    if pickles := sorted(name for name in source.files if name.endswith(PICKLES) and "training_args" not in name):
        advice = "save them as safetensors"
        raise ValueError(f"the only weights are pickles ({pickles[0]}), which can run code when read; {advice}")
    if any(name.endswith(".gguf") for name in source.files):
        raise ValueError("the only weights are GGUF; submit the safetensors that they were made from")
    raise ValueError(f"there are no weights: neither {WEIGHTS} nor {INDEX} is there")


def shard_name(number: int, count: int) -> str:
    return f"model-{number:05d}-of-{count:05d}.safetensors"


def split_into_shards(
    tensors: list[Tensor], size: Callable[[Tensor], int], shard_bytes: int
) -> dict[str, list[Tensor]]:
    """Assigns tensors, in order, to files of about `shard_bytes`. Returns them by file name."""
    groups: list[list[Tensor]] = [[]]
    filled = 0
    for tensor in tensors:
        if filled and filled + size(tensor) > shard_bytes:
            groups.append([])
            filled = 0
        groups[-1].append(tensor)
        filled += size(tensor)
    if len(groups) == 1:
        return {WEIGHTS: groups[0]}
    return {shard_name(number, len(groups)): group for number, group in enumerate(groups, 1)}


def shard_index(shards: dict[str, list[Tensor]]) -> Json:
    metadata = {"total_size": sum(tensor.size for tensors in shards.values() for tensor in tensors)}
    return {"metadata": metadata, "weight_map": {t.name: name for name, tensors in shards.items() for t in tensors}}

"""Plans the files of a quantized checkpoint: its shards, index and config."""

import json
from collections.abc import Iterable

from greenroom.core.errors import raise_faults
from greenroom.core.names import fingerprint
from greenroom.core.settings import Settings
from greenroom.formats.checkpoint import Checkpoint, inspect, shard_index, split_into_shards
from greenroom.formats.profiles import AUTO, PROFILES, Profile, candidates, name_faults
from greenroom.formats.tensors import Tensor
from greenroom.stores.source import Source
from greenroom.v1.generation_pb2 import Conversation

VERSION = 1  # increase it whenever the same input would give different bytes


def validate(source: Source, profile: str) -> tuple[Checkpoint, list[Profile]]:
    """Returns the checkpoint and the profiles to try, or raises all faults."""
    checkpoint = inspect(source)
    profiles, faults = candidates(profile, checkpoint)
    raise_faults(checkpoint.faults + name_faults(profile) + faults)
    return checkpoint, profiles


def work_key(content: str, profile: str, calibration: Iterable[Conversation], settings: Settings) -> str:
    is_calibrated = profile == AUTO or PROFILES[profile].calibrated
    texts = [conversation.SerializeToString(deterministic=True) for conversation in calibration if is_calibrated]
    return fingerprint(content, profile, VERSION, int(settings.shard_bytes), *texts)


def shards(checkpoint: Checkpoint, profile: Profile, shard_bytes: int) -> dict[str, list[Tensor]]:
    """Returns the source tensors of each output shard, in the order they are stored."""
    return split_into_shards(
        checkpoint.tensors, lambda t: sum(output.size for output in profile.outputs(t)), shard_bytes
    )


def index(shards: dict[str, list[Tensor]], profile: Profile) -> bytes:
    outputs = {name: [out for t in tensors for out in profile.outputs(t)] for name, tensors in shards.items()}
    return _json(shard_index(outputs))


def config(checkpoint: Checkpoint, profile: Profile) -> bytes:
    kept = {
        key: value for key, value in checkpoint.raw_config.items() if key != "auto_map"
    }  # remote code is not copied
    return _json(kept | ({"quantization_config": profile.quantization_config} if profile.scheme else {}))


def _json(document: object) -> bytes:
    return json.dumps(document, indent=2).encode() + b"\n"

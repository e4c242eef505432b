"""Which files a quantized checkpoint has, and what goes into each."""

import json
from collections.abc import Iterable

from greenroom.core.errors import refuse
from greenroom.core.names import fingerprint
from greenroom.core.settings import Settings
from greenroom.formats.checkpoint import Checkpoint, inspect, shard_index, split_into_shards
from greenroom.formats.profiles import AUTO, PROFILES, Profile, candidates, name_faults
from greenroom.formats.tensors import Tensor
from greenroom.stores.source import Source
from greenroom.v1.generation_pb2 import Conversation

VERSION = 1  # raise it whenever the same input would give other bytes


def checked(source: Source, profile: str) -> tuple[Checkpoint, list[Profile]]:
    """The checkpoint, and the profiles to try."""
    checkpoint = inspect(source)
    profiles, faults = candidates(profile, checkpoint)
    refuse(checkpoint.faults + name_faults(profile) + faults)
    return checkpoint, profiles


def work_key(content: str, profile: str, calibration: Iterable[Conversation], settings: Settings) -> str:
    is_calibrated = profile == AUTO or PROFILES[profile].calibrated
    texts = [conversation.SerializeToString(deterministic=True) for conversation in calibration if is_calibrated]
    return fingerprint(content, profile, VERSION, int(settings.shard_bytes), *texts)


def shards(checkpoint: Checkpoint, profile: Profile, shard_bytes: int) -> dict[str, list[Tensor]]:
    """The source tensors of each new shard, in the order they are stored."""
    return split_into_shards(
        checkpoint.tensors, lambda t: sum(output.size for output in profile.outputs(t)), shard_bytes
    )


def index(shards: dict[str, list[Tensor]], profile: Profile) -> bytes:
    return _json(shard_index({name: [out for t in own for out in profile.outputs(t)] for name, own in shards.items()}))


def config(checkpoint: Checkpoint, profile: Profile) -> bytes:
    kept = {key: value for key, value in checkpoint.raw_config.items() if key != "auto_map"}  # its code stays behind
    return _json(kept | ({"quantization_config": profile.quantization_config} if profile.scheme else {}))


def _json(document: object) -> bytes:
    return json.dumps(document, indent=2).encode() + b"\n"

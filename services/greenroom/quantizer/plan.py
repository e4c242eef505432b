"""Which files a quantized checkpoint has, and what goes into each."""

import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from greenroom.core.errors import refuse
from greenroom.core.names import fingerprint
from greenroom.core.settings import Settings
from greenroom.formats.checkpoint import WEIGHTS, Checkpoint, inspect, shard_name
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


def content_of(checkpoint: Checkpoint) -> str:
    """The same for the same files, wherever they lie."""
    names = checkpoint.files
    with ThreadPoolExecutor(4) as pool:
        content = fingerprint(*zip(names, pool.map(checkpoint.source.content_id, names), strict=True))
    checkpoint.source.check_unchanged()
    return content


def work_key(content: str, profile: str, calibration: Iterable[Conversation], settings: Settings) -> str:
    is_calibrated = profile == AUTO or PROFILES[profile].calibrated
    texts = [conversation.SerializeToString(deterministic=True) for conversation in calibration if is_calibrated]
    return fingerprint(content, profile, VERSION, int(settings.shard_bytes), *texts)


def shards(checkpoint: Checkpoint, profile: Profile, shard_bytes: int) -> dict[str, list[Tensor]]:
    """The source tensors of each new shard, in the order they are stored."""
    groups: list[list[Tensor]] = [[]]
    filled = 0
    for tensor in checkpoint.tensors:
        size = sum(output.size for output in profile.outputs(tensor))
        if filled and filled + size > shard_bytes:
            groups.append([])
            filled = 0
        groups[-1].append(tensor)
        filled += size
    if len(groups) == 1:
        return {WEIGHTS: groups[0]}
    return {shard_name(number, len(groups)): group for number, group in enumerate(groups, 1)}


def index(shards: dict[str, list[Tensor]], profile: Profile) -> bytes:
    outputs = [(out, name) for name, tensors in shards.items() for t in tensors for out in profile.outputs(t)]
    metadata = {"total_size": sum(output.size for output, _ in outputs)}
    return _json({"metadata": metadata, "weight_map": {output.name: name for output, name in outputs}})


def config(checkpoint: Checkpoint, profile: Profile) -> bytes:
    kept = {key: value for key, value in checkpoint.raw_config.items() if key != "auto_map"}  # its code stays behind
    return _json(kept | ({"quantization_config": profile.quantization_config} if profile.scheme else {}))


def _json(document: object) -> bytes:
    return json.dumps(document, indent=2).encode() + b"\n"

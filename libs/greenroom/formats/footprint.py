"""Estimates of what a checkpoint takes of memory and disk."""

from greenroom.core.settings import MIB
from greenroom.formats.checkpoint import Checkpoint
from greenroom.formats.profiles import Profile
from greenroom.formats.tensors import FLOATS

RUNTIME_BYTES = 512 * MIB  # the libraries, and the activations of a prompt


def quantizing_bytes(checkpoint: Checkpoint) -> int:
    """The receipt holds the embeddings, the head and one matrix, in float32."""
    return 3 * 4 * max(tensor.elements for tensor in checkpoint.tensors)


def serving_bytes(checkpoint: Checkpoint, profile: Profile, cached_tokens: int, on_cpu: bool) -> int:
    float_bytes = 4 if on_cpu else 2
    outputs = [output for tensor in checkpoint.tensors for output in profile.outputs(tensor)]
    weights = sum(t.elements * float_bytes if t.dtype in FLOATS else t.size for t in outputs)
    return RUNTIME_BYTES + weights + cached_tokens * checkpoint.config.cache_values_per_token * float_bytes


def download_bytes(checkpoint: Checkpoint) -> int:
    source = checkpoint.source
    return sum(source.files[shard].size for shard in checkpoint.shards if not source.is_local(shard))

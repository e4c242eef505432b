"""Estimates of what a checkpoint takes of memory and disk."""

from greenroom.core.settings import MIB
from greenroom.formats.checkpoint import Checkpoint
from greenroom.formats.families import LLAMA_FAMILY
from greenroom.formats.profiles import Profile

RUNTIME_BYTES = 512 * MIB  # the libraries, and the activations of a prompt


def quantizing_bytes(checkpoint: Checkpoint) -> int:
    return 2 * max(tensor.size for tensor in checkpoint.tensors)


def serving_bytes(checkpoint: Checkpoint, profile: Profile, cached_tokens: int, on_cpu: bool) -> int:
    float_bytes = 4 if on_cpu else 2
    stays_quantized = checkpoint.config.model_type in LLAMA_FAMILY  # transformers expands the weights of the rest
    weights = 0
    for tensor in (output for source in checkpoint.tensors for output in profile.outputs(source)):
        if tensor.name.endswith(".weight_packed"):
            weights += tensor.size * (1 if stays_quantized else float_bytes)
        else:
            weights += tensor.elements * float_bytes
    return RUNTIME_BYTES + weights + cached_tokens * checkpoint.config.cache_values_per_token * float_bytes


def download_bytes(checkpoint: Checkpoint) -> int:
    source = checkpoint.source
    return sum(source.files[shard].size for shard in checkpoint.shards if not source.is_local(shard))

"""Estimates the memory and disk space that a checkpoint needs."""

from greenroom.core.settings import Settings
from greenroom.core.units import MIB
from greenroom.formats.checkpoint import Checkpoint
from greenroom.formats.config import ModelConfig
from greenroom.formats.profiles import Profile
from greenroom.formats.tensors import FLOATS

RUNTIME_BYTES = 512 * MIB  # the libraries, and the activations of a prompt
CPU_CACHE_TOKENS, GPU_CACHE_TOKENS, CACHE_SHARE = 8192, 131072, 0.125
GPU_SAMPLING_TOKENS = 32768


def quantizing_bytes(checkpoint: Checkpoint) -> int:
    """The peak is in measuring quality, which holds the embeddings, the LM head and one matrix in float32."""
    return 3 * 4 * max(tensor.elements for tensor in checkpoint.tensors)


def serving_bytes(checkpoint: Checkpoint, profile: Profile, request_tokens: int, cache: int, on_cpu: bool) -> int:
    """The memory of a predictor with a KV cache of `cache` bytes, or of one request's size if that is larger."""
    outputs = [output for tensor in checkpoint.tensors for output in profile.outputs(tensor)]
    weights = sum(max(t.size, t.elements * _float_bytes(on_cpu)) if t.dtype in FLOATS else t.size for t in outputs)
    request = request_tokens * checkpoint.config.cache_values_per_token * _float_bytes(on_cpu)
    return RUNTIME_BYTES + weights + max(cache, request)


def cache_bytes(config: ModelConfig, device_bytes: int, on_cpu: bool, settings: Settings) -> int:
    """The size of a predictor's KV cache, including its prefix cache."""
    tokens = CPU_CACHE_TOKENS if on_cpu else GPU_CACHE_TOKENS
    default = min(tokens * config.cache_values_per_token * _float_bytes(on_cpu), int(device_bytes * CACHE_SHARE))
    return default if settings.kv_cache_bytes is None else settings.kv_cache_bytes


def sampling_cache_bytes(config: ModelConfig, on_cpu: bool) -> int:
    """The size of a panel's KV cache. It determines the batches, so it must not depend on the worker."""
    return (CPU_CACHE_TOKENS if on_cpu else GPU_SAMPLING_TOKENS) * config.cache_values_per_token * _float_bytes(on_cpu)


def float_bytes(checkpoint: Checkpoint, on_cpu: bool) -> int:
    """The memory of an unquantized model, such as a reward model or a judge."""
    return checkpoint.parameters * _float_bytes(on_cpu)


def _float_bytes(on_cpu: bool) -> int:
    return 4 if on_cpu else 2


def download_bytes(checkpoint: Checkpoint) -> int:
    source = checkpoint.source
    return sum(source.files[shard].size for shard in checkpoint.shards if not source.is_local(shard))

"""Estimates the memory that training needs on each device, and finds settings with which it would fit."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from greenroom.core.errors import Fault
from greenroom.core.formatting import byte_size
from greenroom.core.units import MIB
from greenroom.formats.checkpoint import Checkpoint
from greenroom.formats.families import QUANTIZABLE
from greenroom.formats.footprint import float_bytes, sampling_cache_bytes
from greenroom.formats.layout import LAYER
from greenroom.trainer.jobs.placement import devices_for
from greenroom.trainer.specs import LOGITS_AT_ONCE, REWARD
from greenroom.v1.job_pb2 import Job, TrainSpec, Worker

RUNTIME_BYTES = {"cpu": 700 * MIB, "cuda": 1536 * MIB}
QUANTIZED_BYTES = {"int8": 1.0, "fp8": 1.0, "int4": 0.57}
TRAINED_BYTES = 16  # a weight, its gradient and Adam's two moments, in fp32
SHORTEST_LENGTH = 128

Machine = Sequence[Worker.Device]


class MemoryEstimate(NamedTuple):
    checkpoint: Checkpoint
    longest: int  # the tokens of the longest example, with both of its replies
    samples: bool = False  # whether the job also generates replies, between rounds of training

    def bytes_by_kind(self, spec: TrainSpec) -> dict[str, int]:
        return {kind: self._bytes(spec, kind) for kind in RUNTIME_BYTES}

    def _bytes(self, spec: TrainSpec, kind: str) -> int:
        on_cpu = kind == "cpu"
        size = 2 if spec.precision == "bf16" or (spec.precision == "auto" and not on_cpu) else 4
        training = self._weights(spec, size) + self._activations(spec, size)
        result = self.checkpoint.parameters * (2 if spec.output_dtype in ("bf16", "fp16") else 4)  # in host RAM
        sampling = float_bytes(self.checkpoint, on_cpu) + sampling_cache_bytes(self.checkpoint.config, on_cpu)
        return int(RUNTIME_BYTES[kind] + max(training, on_cpu * result / spec.devices, self.samples * sampling))

    def _weights(self, spec: TrainSpec, size: int) -> float:
        total, layers = self.checkpoint.parameters, self.checkpoint.config.layers or 1
        matrices = [
            t for t in self.checkpoint.tensors if LAYER.search(t.name) and t.rows > 1 and "_scale" not in t.name
        ]
        non_layer = sum(t.elements for t in self.checkpoint.tensors if not LAYER.search(t.name))
        layer, shards = (total - non_layer) / layers, spec.devices if spec.parallelism == "fsdp" else 1
        gathered = (non_layer + 2 * layer) * (shards > 1)
        if not spec.lora_rank:
            bf16_copies = (size == 2) * 2 * (layer if spec.gradient_checkpointing else total)
            return TRAINED_BYTES * total / shards + (8 * gathered or 4 * non_layer) + bf16_copies
        adapter = TRAINED_BYTES * spec.lora_rank * sum(t.rows + t.elements // t.rows for t in matrices)
        if spec.base_profile in QUANTIZED_BYTES:
            quantized = QUANTIZED_BYTES[spec.base_profile] * (total - non_layer)
            return adapter / shards + quantized + size * (non_layer + layer)
        return (adapter + size * total) / shards + size * gathered

    def _activations(self, spec: TrainSpec, size: int) -> float:
        config, longest = self.checkpoint.config, min(self.longest, 2 * spec.max_length)
        tokens = max(longest, min(spec.micro_batch_tokens, -(-spec.batch_size // spec.devices) * longest))
        width, layers = config.width or 0, config.layers or 1
        inner = config.intermediate_size if isinstance(config.intermediate_size, int) else 4 * width
        layer = 16 * width + size * (8 * width + 4 * inner + longest)
        layer += 8 * (config.heads or 1) * longest * (config.model_type == "gemma2")  # soft-capping keeps the scores
        kept = layers * (4 * width if spec.gradient_checkpointing else layer) + 2 * layer
        logits = tokens * (config.vocab_size or 0) * (spec.method != REWARD)
        return tokens * kept + 16 * (min(logits, LOGITS_AT_ONCE) if config.model_type in QUANTIZABLE else logits)


def memory_faults(
    memory: MemoryEstimate, spec: TrainSpec, machines: Sequence[Machine], can_quantize: bool
) -> list[Fault]:
    def fits(changes: dict[str, object]) -> bool:
        trial = TrainSpec()
        trial.CopyFrom(spec)
        trial.MergeFrom(TrainSpec(**changes))  # type: ignore[arg-type]
        job = Job(spec=trial, memory_bytes=memory.bytes_by_kind(trial))
        is_valid = trial.lora_rank or trial.base_profile == "none"
        return bool(is_valid) and any(devices_for(job, machine) for machine in machines)

    if fits({}):
        return []
    most_gpus = max(sum(device.name != "cpu" for device in machine) for machine in machines)
    if spec.devices > most_gpus > 0 and not any(device.name == "cpu" for machine in machines for device in machine):
        return [Fault("devices", f"{spec.devices} GPUs were asked for, and no worker has more than {most_gpus}")]
    device = max((device for machine in machines for device in machine), key=lambda device: device.memory_bytes)
    needed = memory.bytes_by_kind(spec)[device.name.partition(":")[0]] * (spec.devices if device.name == "cpu" else 1)
    sizes = f"training takes about {byte_size(needed)} on {device.name}, which has {byte_size(device.memory_bytes)}"
    changes: dict[str, object] = {}
    for remedy in _remedies(spec, most_gpus * (memory.checkpoint.config.model_type in QUANTIZABLE), can_quantize):
        if fits(changes := changes | remedy):
            for key in [*changes]:
                if fits(fewer := {other: value for other, value in changes.items() if other != key}):
                    changes = fewer
            flags = " ".join(f"--set {key}={str(value).lower()}" for key, value in changes.items())
            return [Fault("memory", f"{sizes}; it fits with {flags}")]
    return [Fault("memory", f"{sizes}; no settings make this model fit")]


def _remedies(spec: TrainSpec, shards: int, can_quantize: bool) -> Iterator[dict[str, object]]:
    """Changes of settings that save memory. Those that affect the result least come first."""
    yield {"gradient_checkpointing": True}
    yield {"micro_batch_tokens": min(spec.micro_batch_tokens, 256)}
    yield {"devices": shards, "parallelism": "fsdp"} if shards > 1 else {"devices": 1}
    yield {"precision": "bf16"}
    yield {"lora_rank": min(spec.lora_rank or 16, 16)}
    for profile in ("int8", "int4") if can_quantize else ():
        yield {"base_profile": profile}
    yield {"output_dtype": "bf16"}
    length = spec.max_length
    while (length := length // 2) >= SHORTEST_LENGTH:
        yield {"max_length": length}

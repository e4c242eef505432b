"""The defaults and the validation of a training job's settings (TrainSpec)."""

import math
from collections.abc import Iterable, Sequence
from importlib.metadata import entry_points

from greenroom.core.errors import Fault
from greenroom.core.io.validation import violations
from greenroom.formats.profiles import ALIASES
from greenroom.prompts.formatter import formatter_faults, omission_faults, with_default_templates
from greenroom.v1.job_pb2 import TrainSpec, Worker

SFT, DPO, IPO, SIMPO, REWARD = "sft", "dpo", "ipo", "simpo", "reward"
MNPO, HTMNPO = "mnpo", "htmnpo"  # only for panels, since they need an opponent model
ADDED_LOSSES = "greenroom.losses"
# For full fine-tuning, and for LoRA.
LEARNING_RATES = {SFT: (2e-5, 2e-4), DPO: (1e-6, 1e-4), IPO: (1e-6, 1e-4), SIMPO: (8e-7, 5e-5), REWARD: (1e-5, 3e-4)}
METHOD_DEFAULTS = {
    DPO: TrainSpec(beta=0.1),
    IPO: TrainSpec(beta=0.1),
    SIMPO: TrainSpec(beta=10, gamma=5),
    MNPO: TrainSpec(eta=0.0075, reference_share=1 / 3, per_token=False),
    HTMNPO: TrainSpec(eta=10, per_token=False),
}
NEED_REFERENCE = (DPO, IPO)
LORA_DEFAULTS = TrainSpec(lora_alpha=32, lora_dropout=0)
DEFAULTS = TrainSpec(
    method=SFT,
    max_steps=100,
    batch_size=8,
    seed=0,
    lora_rank=16,
    base_profile="none",
    schedule="linear",
    warmup_steps=0,
    weight_decay=0,
    max_gradient_norm=1,
    max_length=1024,
    validation_share=0.05,
    validate_every=25,
    precision="auto",
    output_dtype="auto",
    micro_batch_tokens=1024,
    gradient_checkpointing=False,
    devices=1,
    parallelism="ddp",
)
CPU_MICRO_BATCH_TOKENS = 256
LOGITS_AT_ONCE = 2**24
CHOICES = {
    "method": [*LEARNING_RATES],
    "base_profile": ["none", "int8", "fp8", "int4"],
    "schedule": ["linear", "cosine", "constant"],
    "precision": ["auto", "bf16", "fp32"],
    "output_dtype": ["auto", "bf16", "fp16", "fp32"],
    "parallelism": ["ddp", "fsdp"],
}
SPELLINGS = {**ALIASES, "": "", "bfloat16": "bf16", "float16": "fp16", "float32": "fp32", "fsdp2": "fsdp"}
PLACEMENT_SETTINGS = ("micro_batch_tokens", "gradient_checkpointing", "devices", "parallelism")


def with_defaults(given: TrainSpec, context: int | None = None) -> TrainSpec:
    """Fills in defaults and normalizes: choices are in lower case, and options that the method ignores are unset."""
    spec = TrainSpec()
    spec.CopyFrom(DEFAULTS)
    spec.max_length = min(spec.max_length, context or spec.max_length)
    spec.MergeFrom(given)
    for key in CHOICES:
        setattr(spec, key, SPELLINGS.get(text := getattr(spec, key).strip().lower(), text))
    filled = TrainSpec(learning_rate=LEARNING_RATES.get(spec.method, LEARNING_RATES[DPO])[spec.lora_rank > 0])
    filled.MergeFrom(METHOD_DEFAULTS.get(spec.method, TrainSpec()))
    filled.MergeFrom(LORA_DEFAULTS if spec.lora_rank else TrainSpec())
    is_built_in = spec.method in METHOD_DEFAULTS | LEARNING_RATES  # a plugin's loss may read any option
    for option in ("beta", "gamma", "eta", "reference_share", "per_token", "lora_alpha", "lora_dropout"):
        if not filled.HasField(option) and (is_built_in or option.startswith("lora")):
            spec.ClearField(option)
    filled.MergeFrom(spec)
    if filled.HasField("formatter"):
        filled.formatter.CopyFrom(with_default_templates(filled.formatter))
    filled.ClearField("formatter_of")
    return filled


def default_checkpoint_every(max_steps: int) -> int:
    return min(100, max(20, max_steps // 4))


def pair_losses() -> list[str]:
    """The losses that a panel's arm can use."""
    return [*METHOD_DEFAULTS, *entry_points(group=ADDED_LOSSES).names]


def fit_to_cpu(spec: TrainSpec, given: TrainSpec, machines: Iterable[Sequence[Worker.Device]]) -> None:
    """Defaults to small micro-batches if no worker has a GPU, since a CPU is no faster on large ones."""
    if all(device.name == "cpu" for machine in machines for device in machine):
        spec.micro_batch_tokens = given.micro_batch_tokens or CPU_MICRO_BATCH_TOKENS


def spec_faults(given: TrainSpec) -> list[Fault]:
    """The faults that do not depend on the model or the data."""
    spec, faults = with_defaults(given), violations(given) + formatter_faults(given.formatter)
    faults += [fault for fault in omission_faults(given.formatter) if fault.field not in dict(faults)]
    for key, choices in CHOICES.items():
        if getattr(spec, key) not in choices:
            faults.append(Fault(key, f"{getattr(given, key)!r} is unknown; use {', '.join(choices)}"))
    if given.HasField("epochs") and given.HasField("max_steps"):
        faults.append(Fault("epochs", "give it or max_steps, not both"))
    if spec.base_profile != "none" and not spec.lora_rank:
        faults.append(Fault("base_profile", "quantized weights cannot be trained; use a lora_rank above 0"))
    if spec.lora_dropout and spec.method != SFT:
        faults.append(Fault("lora_dropout", f"{spec.method} compares two replies, so it runs without dropout"))
    return faults


def identity(spec: TrainSpec) -> list[tuple[str, object]]:
    """The settings that determine the result, and so are part of a job's id."""
    return [
        (field.name, sorted((f.name, v) for f, v in value.ListFields()) if field.message_type else value)
        for field, value in spec.ListFields()
        if field.name not in PLACEMENT_SETTINGS
    ]


def total_steps(spec: TrainSpec, examples: int) -> int:
    return math.ceil(spec.epochs * math.ceil(examples / spec.batch_size)) if spec.epochs else spec.max_steps

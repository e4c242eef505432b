"""Validates a request for a training job or a merge, reports all its faults at once, and builds the job."""

import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from google.protobuf import json_format

from greenroom.core.errors import BadInput, Fault, collecting_faults, raise_faults
from greenroom.core.formatting import byte_size, model_size
from greenroom.core.io.validation import violations
from greenroom.formats.checkpoint import Checkpoint, content_hash
from greenroom.formats.classifier import max_positions
from greenroom.formats.config import classifiers
from greenroom.formats.families import QUANTIZABLE
from greenroom.formats.profiles import detect_profile
from greenroom.formats.recipe import parse_recipe
from greenroom.prompts.conversation_shapes import Row
from greenroom.prompts.tokenizer import Tokenizer
from greenroom.stores.artifacts import artifact_prefix, read_artifact
from greenroom.stores.open_store import open_store
from greenroom.trainer import specs
from greenroom.trainer.data import examples, rows
from greenroom.trainer.data.encoding import Encoder
from greenroom.trainer.inputs import Inputs, Model
from greenroom.trainer.jobs.kinds.merge import MergeJob
from greenroom.trainer.jobs.kinds.train import TrainJob
from greenroom.trainer.jobs.placement import devices_for
from greenroom.trainer.jobs.records import CheckedJob, new_job
from greenroom.trainer.merging import plan
from greenroom.trainer.preflight.memory import Machine, MemoryEstimate, memory_faults
from greenroom.v1.job_pb2 import CreateMergeJobRequest, CreateTrainingJobRequest, DataFile, Dataset, Job, TrainSpec
from greenroom.v1.trainer_pb2 import Order

VERSION = 1  # part of every job's id; raise it when a change makes the same request give another result


def training(
    request: CreateTrainingJobRequest, inputs: Inputs, machines: Sequence[Machine], scratch: Path
) -> CheckedJob:
    spec, faults = specs.with_defaults(request.spec), specs.spec_faults(request.spec)
    with collecting_faults(faults, "model"):
        base = inputs.open(request.model, as_classifier=spec.method == specs.REWARD)
        checkpoint, context = base.checkpoint, base.checkpoint.config.context
        spec = specs.with_defaults(request.spec, context and max_positions(checkpoint))
        faults += checkpoint.faults or base_faults(checkpoint, spec)
        tokenizer = Tokenizer(checkpoint.source)
    with collecting_faults(faults, "data"):
        read, notes = _read_upload(request.data, inputs, scratch)
        chosen, warnings = rows.for_method(read, spec.method) if spec.method in specs.LEARNING_RATES else ([], [])
    raise_faults(faults)

    if spec.lora_rank:
        spec.base_profile = detect_profile(checkpoint) or spec.base_profile
    file_name = Path(request.data.name).name or "data"
    dataset = Dataset(name=file_name, rows=len(read), sha256=rows.digest(read), warnings=notes)
    encoder = Encoder(tokenizer, spec, thinks=any(map(rows.has_reasoning, chosen)))
    prepared = examples.prepare(chosen, encoder, spec, dataset)
    dataset.skipped = sum(count for count, _ in warnings)
    dataset.warnings.extend(f"skipped {count} of {len(read)} rows: {why}" for count, why in warnings)
    if (token := prepared.tokens.max()) >= (checkpoint.config.vocab_size or math.inf):
        raise_faults([Fault("model", f"its tokenizer gives token {token}, which its embeddings do not have")])
    spec.max_steps = specs.total_steps(spec, dataset.training_examples)
    spec.ClearField("epochs")
    spec.checkpoint_every = spec.checkpoint_every or specs.default_checkpoint_every(spec.max_steps)
    specs.fit_to_cpu(spec, request.spec, machines)
    memory = MemoryEstimate(checkpoint, int(prepared.costs.max()))
    raise_faults(violations(spec) + memory_faults(memory, spec, machines, can_quantize(checkpoint)))

    content = specs.identity(spec), dataset.sha256, content_hash(checkpoint), *encoder.variables.items()
    job_id = inputs.job_id(request.developer_uid, VERSION, *content)
    lineage = [*base.lineage, f"{dataset.name}@sha256:{dataset.sha256}"]
    job = new_job(job_id, spec.method, base.name, lineage, request.developer_uid)
    job.chat_template_kwargs.update(encoder.variables)
    job.MergeFrom(Job(spec=spec, data=dataset, memory_bytes=memory.bytes_by_kind(spec)))
    prepared.save(scratch)
    summary = (
        f"{spec.method} {f'with LoRA of rank {spec.lora_rank}' if spec.lora_rank else 'in full'} on "
        f"{model_size(checkpoint.parameters)} parameters; {dataset.training_examples} examples, "
        f"{dataset.validation_examples} more for validation, {dataset.truncated} truncated"
    )
    return CheckedJob(Order(kind=TrainJob.name, job=job, inputs=[base.pinned]), summary, artifacts_of([base]), scratch)


def merge(request: CreateMergeJobRequest, inputs: Inputs, machine: Machine) -> CheckedJob:
    recipe, models, faults = parse_recipe(json_format.MessageToDict(request.recipe)), {}, list[Fault]()
    for name in recipe.model_names:
        with collecting_faults(faults, name):
            models[name] = inputs.open(name, as_classifier=True)
            raise_faults(models[name].checkpoint.faults)
    raise_faults(faults)
    planned = plan.plan(recipe, {name: model.checkpoint for name, model in models.items()})
    with ThreadPoolExecutor(4) as pool:
        hashes = pool.map(content_hash, (model.checkpoint for model in models.values()))
        contents = dict(zip(models, hashes, strict=True))
    job_id = inputs.job_id(request.developer_uid, VERSION, *planned.identity(contents))
    lineage = [*dict.fromkeys(entry for model in models.values() for entry in model.lineage)]
    job = new_job(job_id, recipe.merge_method, models[planned.lead].name, lineage, request.developer_uid)
    job.MergeFrom(Job(recipe=request.recipe, memory_bytes={"cpu": planned.memory_bytes, "cuda": 0}))
    if not devices_for(job, machine):
        raise_faults([Fault("memory", f"its largest tensor takes about {byte_size(planned.memory_bytes)} to merge")])
    order = Order(kind=MergeJob.name, job=job, inputs=[model.pinned for model in models.values()])
    summary = f"{recipe.merge_method} of {len(models)} models, {len(planned.tensors)} tensors"
    return CheckedJob(order, summary, artifacts_of(models.values()))


def _read_upload(data: DataFile, inputs: Inputs, scratch: Path) -> tuple[list[Row], list[str]]:
    """Reads the upload from a temporary copy, since a cache would keep users' logs after their job."""
    store = open_store(inputs.settings.store_uri, inputs.settings)
    match read_artifact(store, data.upload).files:
        case [file]:
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                store.download(f"{artifact_prefix(data.upload)}/{file.path}", path := Path(folder, file.path))
                return rows.read(path, data.name or file.path)
    raise BadInput("the upload must be one file")


def base_faults(checkpoint: Checkpoint, spec: TrainSpec) -> Iterator[Fault]:
    config = checkpoint.config
    if config.quantization_config and not (detect_profile(checkpoint) and can_quantize(checkpoint)):
        yield Fault("model", "it is quantized in a way that cannot be trained; use the weights that it was made from")
    if spec.base_profile != "none" and not can_quantize(checkpoint):
        yield Fault("base_profile", f"{config.architecture} cannot be trained over quantized weights; use none")
    if spec.devices > 1 and spec.parallelism == "fsdp" and config.model_type not in QUANTIZABLE:
        reason = f"{config.architecture} reads one sequence at a time, so it cannot be sharded; use ddp"
        yield Fault("parallelism", reason)
    if spec.method == specs.REWARD and config.model_type not in classifiers():
        yield Fault("method", f"transformers has no reward model for {config.architecture}")
    if config.context and spec.max_length > max_positions(checkpoint):
        yield Fault("max_length", f"{spec.max_length} is more than the model's context of {max_positions(checkpoint)}")


def can_quantize(checkpoint: Checkpoint) -> bool:
    return checkpoint.config.model_type in QUANTIZABLE and not any(".experts." in t.name for t in checkpoint.tensors)


def artifacts_of(models: Iterable[Model]) -> list[str]:
    return [model.pinned.source for model in models if model.pinned.source.startswith("sha256:")]

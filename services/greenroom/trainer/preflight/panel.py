"""Validates a request for a panel, reports all its faults at once, and builds its jobs."""

import math
import random
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from greenroom.core.errors import BadInput, Fault, collecting_faults, raise_faults
from greenroom.core.formatting import model_size
from greenroom.core.io.proto_json import field_or_none
from greenroom.core.io.validation import violations
from greenroom.core.names import fingerprint
from greenroom.formats.checkpoint import Checkpoint, content_hash
from greenroom.formats.families import QUANTIZABLE
from greenroom.prompts import samples
from greenroom.prompts import spec as generation
from greenroom.prompts.prompter import Prompter
from greenroom.prompts.reasoning import left_open_by
from greenroom.trainer import specs
from greenroom.trainer.inputs import Inputs
from greenroom.trainer.jobs.kinds.chain import ChainJob, PanelBaseJob
from greenroom.trainer.jobs.records import CheckedJob, new_job
from greenroom.trainer.panels.arms import Standing, call_arm
from greenroom.trainer.preflight.checks import VERSION, artifacts_of, base_faults, can_quantize
from greenroom.trainer.preflight.memory import Machine, MemoryEstimate, memory_faults
from greenroom.v1.generation_pb2 import GenerationParams
from greenroom.v1.job_pb2 import Job, TrainSpec, Worker
from greenroom.v1.panel_pb2 import CreatePanelRequest, PanelSpec
from greenroom.v1.scorer_pb2 import JudgeFacts
from greenroom.v1.submission_pb2 import Spec
from greenroom.v1.trainer_pb2 import ChainState, Order, PanelState

PROMPTS_FILE = "prompts.pb"
MIN_HELD_OUT, SAMPLES, MAX_JUDGES = 2, 4, 16
DEFAULTS = PanelSpec(rounds=7, held_out_share=0.2, held_out_samples=2)


def check_panel(
    request: CreatePanelRequest,
    judges: Sequence[JudgeFacts | Fault],
    inputs: Inputs,
    machines: Sequence[Machine],
    scratch: Path,
) -> list[CheckedJob]:
    """Returns the base job, then each chain. `judges` are the scorer's answers for the objectives."""
    spec, faults = PanelSpec(), violations(request.spec) + [judge for judge in judges if isinstance(judge, Fault)]
    for part in (DEFAULTS, request.spec):
        spec.MergeFrom(part)
    names = [_objective_name(objective) for objective in spec.objectives]
    faults += _duplicate_faults("objectives", names) + _duplicate_faults("chains", [chain.arm for chain in spec.chains])
    with collecting_faults(faults, "prompts"):
        _split_prompts(spec)
    with collecting_faults(faults, "model"):
        model = inputs.open(spec.model)
        checkpoint = model.checkpoint
        raise_faults(checkpoint.faults or _model_faults(checkpoint))
        faults += _sampling_faults(spec, prompter := Prompter(checkpoint.source), checkpoint, inputs)
        params, formatter = spec.generation_params, field_or_none(spec.training, "formatter")
        variables, limit = prompter.variables(Spec(formatter=formatter)), params.max_input_tokens
        prompts = [prompter.prompt(c, formatter, limit, variables) for c in (*spec.prompts, *spec.held_out)]
        if any(left_open_by(prompt.text) for prompt in prompts):
            problem = "its template always has it reason, which a panel would judge; give a formatter"
            raise_faults([Fault("model", problem)])
        longest = max((len(prompt.token_ids) for prompt in prompts), default=0) + params.max_output_tokens
        trainings = [_chain_spec(spec, chain, names, checkpoint, longest, faults) for chain in spec.chains if names]
        for chain, training in zip(spec.chains, trainings, strict=False):
            specs.fit_to_cpu(training, chain.training if chain.training.micro_batch_tokens else spec.training, machines)
    raise_faults([*dict.fromkeys(faults)])

    facts = [judge for judge in judges if isinstance(judge, JudgeFacts)]
    memory = MemoryEstimate(checkpoint, longest + params.max_output_tokens, samples=True)
    remaining = _without_memory(machines, sum(judge.memory_bytes for judge in facts))
    raise_faults([*{f for t in trainings for f in memory_faults(memory, t, remaining, can_quantize(checkpoint))}])

    texts = PanelSpec(prompts=spec.prompts, held_out=spec.held_out).SerializeToString(deterministic=True)
    (scratch / PROMPTS_FILE).write_bytes(texts)
    state = PanelState(num_prompts=len(spec.prompts), num_held_out=len(spec.held_out), generation_params=params)
    state.prompts_per_round = min(spec.prompts_per_round or state.num_prompts, state.num_prompts)
    state.held_out_samples, state.seed = spec.held_out_samples, spec.training.seed
    state.MergeFrom(PanelState(formatter=formatter, chat_template_kwargs=variables))
    state.judges.extend(PanelSpec.Objective(name=n, judge=judge.title) for n, judge in zip(names, facts, strict=True))
    shared = content_hash(checkpoint), texts, state.SerializeToString(deterministic=True)
    panel = inputs.job_id(request.developer_uid, VERSION, *shared)
    state.asked_judges.extend(objective.judge or objective.name for objective in spec.objectives)

    def new_order(kind: str, job_id: str, arm: str, training: TrainSpec, rounds: int) -> Order:
        lineage = [*model.lineage, f"prompts@sha256:{fingerprint(texts)}"]
        job = new_job(job_id, arm, model.name, lineage, request.developer_uid)
        job.MergeFrom(Job(spec=training, memory_bytes=memory.bytes_by_kind(training)))
        chain = ChainState(panel=panel, arm=arm, num_rounds=rounds)
        return Order(kind=kind, job=job, inputs=[model.pinned], chain=chain)

    base, artifacts = new_order(PanelBaseJob.name, panel, "base", trainings[0], 0), artifacts_of([model])
    base.panel.CopyFrom(state)
    sizes = f"{state.num_prompts} prompts, {state.num_held_out} held out"
    checked = [CheckedJob(base, f"{model_size(checkpoint.parameters)} parameters, {sizes}", artifacts, scratch)]
    for chain, training in zip(spec.chains, trainings, strict=True):
        job_id = fingerprint(panel, chain.arm, specs.identity(training))
        order = new_order(ChainJob.name, job_id, chain.arm, training, spec.rounds)
        checked.append(CheckedJob(order, f"{spec.rounds} rounds", artifacts))
    return checked


def _objective_name(objective: PanelSpec.Objective) -> str:
    return re.sub(r"[^\w.-]+", "-", (objective.name or objective.judge).rstrip("/").rpartition("/")[2])[:40]


def _duplicate_faults(key: str, names: list[str]) -> list[Fault]:
    return [Fault(key, f"{name} is there more than once") for name in dict.fromkeys(names) if names.count(name) > 1]


def _split_prompts(spec: PanelSpec) -> None:
    """Removes duplicate prompts, shuffles the rest, and holds some out unless the spec lists held-out ones."""
    held_out = {prompt.SerializeToString(deterministic=True): prompt for prompt in spec.held_out}
    every = {prompt.SerializeToString(deterministic=True): prompt for prompt in spec.prompts or samples.probes()}
    if both := len(every.keys() & held_out.keys()):
        raise BadInput(f"{both} of the held-out prompts are training prompts too")
    prompts = random.Random(spec.training.seed).sample([*every.values()], len(every))
    count = 0 if held_out else math.ceil(spec.held_out_share * len(prompts))
    split = PanelSpec(prompts=prompts[count:], held_out=held_out.values() or prompts[:count])
    if len(split.held_out) < MIN_HELD_OUT or not split.prompts:
        raise BadInput(f"a panel needs prompts to train on, and {MIN_HELD_OUT} or more to hold out")
    spec.ClearField("prompts")
    spec.ClearField("held_out")
    spec.MergeFrom(split)


def _model_faults(checkpoint: Checkpoint) -> list[Fault]:
    config = checkpoint.config
    if config.model_type in QUANTIZABLE and "text_config" not in checkpoint.raw_config:
        return []
    return [
        Fault("model", f"panels need a text model of a quantizable architecture, and this is {config.architecture}")
    ]


def _sampling_faults(spec: PanelSpec, prompter: Prompter, checkpoint: Checkpoint, inputs: Inputs) -> list[Fault]:
    """Validates the generation settings and the formatter, and fills in the defaults that a submission gets."""
    formatter = field_or_none(spec.training, "formatter")
    served = Spec(generation_params=GenerationParams(best_of=SAMPLES), formatter=formatter)
    served.generation_params.MergeFrom(spec.generation_params)
    raise_faults(generation.spec_faults(served, inputs.settings))
    params, formatter = generation.with_defaults(served, prompter.has_chat_template)
    spec.generation_params.CopyFrom(params)
    spec.training.MergeFrom(TrainSpec(formatter=formatter))
    faults = generation.window_faults(params, checkpoint.config.context)
    if params.best_of < 2 or not params.temperature:
        faults.append(Fault("generation_params", "pairs need a best_of of 2 or more, and a temperature above 0"))
    return faults


def _chain_spec(
    spec: PanelSpec, chain: PanelSpec.Chain, names: list[str], checkpoint: Checkpoint, longest: int, faults: list[Fault]
) -> TrainSpec:
    requested = TrainSpec()
    for part in (spec.training, chain.training):
        requested.MergeFrom(part)
    unused = [key for key in ("method", "max_length", "devices", "validation_share") if field_or_none(requested, key)]
    faults += [Fault(f"training.{key}", "a panel has no use for it") for key in unused]
    if chain.training.HasField("formatter") or chain.training.HasField("formatter_of"):
        faults.append(Fault("chains", "all have one formatter, so put it under training"))
    requested.MergeFrom(TrainSpec(method=specs.DPO, epochs=None if requested.max_steps else requested.epochs or 1))
    faults += [Fault(f"training.{field}", text) for field, text in specs.spec_faults(requested)]
    with collecting_faults(faults, "chains"):
        requested.method = call_arm(chain.arm, Standing(names, np.zeros(len(names)), np.zeros(len(names)))).loss
        if requested.method not in specs.pair_losses():
            raise BadInput(f"the arm {chain.arm} asks for the loss {requested.method!r}, which is not installed")
    training = specs.with_defaults(requested)
    training.max_length = min(longest, checkpoint.config.context or longest)
    faults += base_faults(checkpoint, training)
    return training


def _without_memory(machines: Sequence[Machine], memory_bytes: int) -> list[Machine]:
    """Subtracts the judges' memory, because a chain keeps its own while it waits for them."""
    return [[Worker.Device(name=d.name, memory_bytes=d.memory_bytes - memory_bytes) for d in each] for each in machines]

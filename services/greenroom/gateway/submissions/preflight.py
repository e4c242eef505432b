"""Every fault of a submission that its config, tokenizer and tensor headers can show, found in one go."""

import asyncio
import contextlib
from collections.abc import Iterator

from greenroom.core.endpoints import is_endpoint
from greenroom.core.errors import BadInput, Fault, NotFound
from greenroom.core.formatting import byte_size, model_size
from greenroom.core.io import disk
from greenroom.core.io.proto_json import given
from greenroom.core.settings import Settings
from greenroom.formats import footprint
from greenroom.formats.checkpoint import Checkpoint, inspect
from greenroom.formats.profiles import Profile, candidates, name_faults
from greenroom.gateway.submissions import builder, reward_models
from greenroom.gateway.submissions.kinds import endpoint
from greenroom.prompts.prompter import Prompter
from greenroom.prompts.spec import server_of, spec_faults, window_faults
from greenroom.stores.source import Source, open_source
from greenroom.stores.store import open_store
from greenroom.v1.generation_pb2 import Conversation, Turn
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.submission_pb2 import Submission
from greenroom.workers.devices import Device

SAMPLE = Conversation(
    memory="A guide.", chat_history=[Turn(sender="Bot", message="Hi."), Turn(sender="user", message="Hi!")]
)


def own_faults(case: Case, settings: Settings) -> list[Fault]:
    """The faults that need no look at the model."""
    by_kind = endpoint.spec_faults(case.spec) if is_endpoint(case.source) else name_faults(case.spec.profile)
    return spec_faults(case.spec, settings) + by_kind


async def faults_of(case: Case, settings: Settings, devices: list[Device], hub_token: str) -> list[Fault]:
    if is_endpoint(case.source):
        return own_faults(case, settings) + await endpoint.preflight(case, settings)
    return await asyncio.to_thread(preflight, case, settings, devices, hub_token)


def preflight(case: Case, settings: Settings, devices: list[Device], hub_token: str) -> list[Fault]:
    """Writes what it learns into the case, and pins the revision if nothing is wrong."""
    record, faults = case.submission, own_faults(case, settings)
    classifier, reward_faults = reward_models.pin(case, settings, hub_token)
    faults += reward_faults
    try:
        source, inherited = _open(case, settings, hub_token)
    except BadInput as error:
        return faults + error.faults_or("model")
    checkpoint = inspect(source)
    profiles, obstacles = candidates(case.spec.profile, checkpoint)
    faults += checkpoint.faults + obstacles
    try:
        _try_prompt(case, checkpoint, template_is_sound=not any(f.field.startswith("formatter") for f in faults))
    except BadInput as error:
        faults += [fault for fault in error.faults if fault.field == "model" or fault.field not in dict(faults)]
    faults += window_faults(record.generation_params, checkpoint.config.context)
    if checkpoint.config.architecture:
        record.model_architecture = checkpoint.config.architecture
    if checkpoint.tensors and profiles:
        faults += _memory_faults(case, checkpoint, classifier, profiles, devices, settings)
        if not (inherited or settings.database) and settings.runtime == "process":
            faults += _disk_faults(checkpoint, profiles[0], settings)
    if not checkpoint.faults:
        record.model_num_parameters, record.model_size = (checkpoint.parameters, model_size(checkpoint.parameters))
    if not faults:
        record.model_revision = case.requested_revision if inherited else source.revision
    return faults


def _open(case: Case, settings: Settings, hub_token: str) -> tuple[Source, bool]:
    """An inherited artifact stands in for the source, which may have changed or gone since."""
    if case.inherited_artifact:
        with contextlib.suppress(BadInput, NotFound):
            return open_source(case.inherited_artifact, "", settings), True
    return open_source(case.source, case.requested_revision, settings, hub_token), False


def _try_prompt(case: Case, checkpoint: Checkpoint, template_is_sound: bool) -> None:
    prompter, record = Prompter(checkpoint.source), case.submission
    builder.fill_in_settings(case, prompter.has_chat_template)
    if (rows := checkpoint.config.vocab_size) and (tokens := prompter.tokenizer.vocabulary_size) > rows:
        raise BadInput.of(Fault("model", f"its tokenizer has {tokens} tokens, and its embeddings only {rows}"))
    if len(case.spec.chat_template_kwargs) and not prompter.has_chat_template:
        raise BadInput.of(Fault("chat_template_kwargs", "the model has no chat template to take them"))
    if template_is_sound:
        record.MergeFrom(Submission(chat_template_kwargs=(variables := prompter.variables(case.spec))))
        prompter.prompt(SAMPLE, given(record, "formatter"), max(1, record.max_input_tokens), variables)


def _memory_faults(
    case: Case,
    checkpoint: Checkpoint,
    classifier: Checkpoint | None,
    profiles: list[Profile],
    devices: list[Device],
    settings: Settings,
) -> Iterator[Fault]:
    """Leaves in the case the profiles that fit."""
    record, device = case.submission, max(devices, key=lambda device: device.memory_bytes)
    tokens, on_cpu = max(0, record.max_input_tokens + record.best_of * record.max_output_tokens), device.name == "cpu"
    cache = footprint.cache_bytes(checkpoint.config, device.memory_bytes, on_cpu, settings)
    reward = footprint.float_bytes(classifier, on_cpu) if classifier else 0
    needs = {p.name: footprint.serving_bytes(checkpoint, p, tokens, cache, on_cpu) + reward for p in profiles}
    if server_of(case.spec) and not on_cpu:  # servers such as vLLM fill the card with their cache
        needs = {name: max(needed, device.memory_bytes) for name, needed in needs.items()}
    case.profiles[:] = [name for name, needed in needs.items() if needed <= device.memory_bytes]
    if case.profiles:
        case.serving_bytes.update({name: needs[name] for name in case.profiles})
        case.quantizing_bytes = min(device.memory_bytes, footprint.quantizing_bytes(checkpoint))
    else:
        least, room = byte_size(min(needs.values())), byte_size(device.memory_bytes)
        sizes = f"serving it takes about {least}, and {device.name} has {room}"
        yield Fault("model", f"too little memory: {sizes}; use a smaller profile, model, window or best_of")


def _disk_faults(checkpoint: Checkpoint, profile: Profile, settings: Settings) -> Iterator[Fault]:
    """Only a mesh in one home does its work on this disk."""
    # With S3, the predictor's copy takes the artifact's size in the home instead.
    store = open_store(settings.store_uri, settings).folder("") or settings.home
    needs = {settings.home: footprint.download_bytes(checkpoint)}
    place = settings.home if store.is_relative_to(settings.home) else store
    needs[place] = needs.get(place, 0) + profile.size(checkpoint)
    for folder, needed in needs.items():
        if needed > (free := disk.free_bytes(folder)):
            yield Fault(
                "model", f"too little disk: it needs {byte_size(needed)} in {folder}, and {byte_size(free)} is free"
            )

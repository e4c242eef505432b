"""Checks a checkpoint's config, tokenizer and tensor headers, and reports all faults at once. It reads no weights."""

import contextlib
from collections.abc import Iterator

from greenroom.core.errors import BadInput, Fault, NotFound
from greenroom.core.formatting import byte_size, model_size
from greenroom.core.io import disk
from greenroom.core.io.proto_json import field_or_none
from greenroom.core.settings import Settings
from greenroom.formats import footprint
from greenroom.formats.checkpoint import Checkpoint, inspect
from greenroom.formats.profiles import Profile, candidates, name_faults
from greenroom.gateway.submissions import reward_models
from greenroom.gateway.submissions.generation_settings import apply_defaults
from greenroom.prompts.prompter import Prompter
from greenroom.prompts.spec import server_of, spec_faults, window_faults
from greenroom.stores.open_source import open_source
from greenroom.stores.open_store import open_store
from greenroom.stores.source import Source
from greenroom.v1.generation_pb2 import Conversation, Turn
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.submission_pb2 import Spec, Submission
from greenroom.workers.devices import Device

SAMPLE = Conversation(
    memory="A guide.", chat_history=[Turn(sender="Bot", message="Hi."), Turn(sender="user", message="Hi!")]
)


def check_spec(spec: Spec, settings: Settings) -> list[Fault]:
    return spec_faults(spec, settings) + name_faults(spec.profile)


def check_model(record: Case, settings: Settings, devices: list[Device], hub_token: str) -> list[Fault]:
    """Writes the model's facts into the record, and pins its revision if there are no faults."""
    submission, faults = record.submission, check_spec(record.spec, settings)
    classifier, reward_faults = reward_models.pin(record, settings, hub_token)
    faults += reward_faults
    try:
        source, inherited = _open(record, settings, hub_token)
    except BadInput as error:
        return faults + error.faults_or("model")
    checkpoint = inspect(source)
    profiles, obstacles = candidates(record.spec.profile, checkpoint)
    faults += checkpoint.faults + obstacles
    try:
        has_valid_formatter = not any(fault.field.startswith("formatter") for fault in faults)
        _render_sample_prompt(record, checkpoint, has_valid_formatter)
    except BadInput as error:
        faults += [fault for fault in error.faults if fault.field == "model" or fault.field not in dict(faults)]
    faults += window_faults(submission.generation_params, checkpoint.config.context)
    if checkpoint.config.architecture:
        submission.model_architecture = checkpoint.config.architecture
    if checkpoint.tensors and profiles:
        faults += _memory_faults(record, checkpoint, classifier, profiles, devices, settings)
        if not (inherited or settings.database) and settings.runtime == "process":
            faults += _disk_faults(checkpoint, profiles[0], settings)
    if not checkpoint.faults:
        submission.model_num_parameters = checkpoint.parameters
        submission.model_size = model_size(checkpoint.parameters)
    if not faults:
        submission.model_revision = record.requested_revision if inherited else source.revision
    return faults


def _open(record: Case, settings: Settings, hub_token: str) -> tuple[Source, bool]:
    """Prefers an earlier version's artifact, since the source may have changed or gone. Returns whether it did."""
    if record.inherited_artifact:
        with contextlib.suppress(BadInput, NotFound):
            return open_source(record.inherited_artifact, "", settings), True
    return open_source(record.source, record.requested_revision, settings, hub_token), False


def _render_sample_prompt(record: Case, checkpoint: Checkpoint, has_valid_formatter: bool) -> None:
    prompter, submission = Prompter(checkpoint.source), record.submission
    apply_defaults(record, prompter.has_chat_template)
    if (rows := checkpoint.config.vocab_size) and (tokens := prompter.tokenizer.vocabulary_size) > rows:
        raise BadInput.of(Fault("model", f"its tokenizer has {tokens} tokens, and its embeddings only {rows}"))
    if len(record.spec.chat_template_kwargs) and not prompter.has_chat_template:
        raise BadInput.of(Fault("chat_template_kwargs", "the model has no chat template to take them"))
    if has_valid_formatter:
        submission.MergeFrom(Submission(chat_template_kwargs=(variables := prompter.variables(record.spec))))
        prompter.prompt(SAMPLE, field_or_none(submission, "formatter"), max(1, submission.max_input_tokens), variables)


def _memory_faults(
    record: Case,
    checkpoint: Checkpoint,
    classifier: Checkpoint | None,
    profiles: list[Profile],
    devices: list[Device],
    settings: Settings,
) -> Iterator[Fault]:
    """Also writes into the record the profiles that fit the largest device, and the memory that they need."""
    submission, device = record.submission, max(devices, key=lambda device: device.memory_bytes)
    tokens = max(0, submission.max_input_tokens + submission.best_of * submission.max_output_tokens)
    on_cpu = device.name == "cpu"
    cache = footprint.cache_bytes(checkpoint.config, device.memory_bytes, on_cpu, settings)
    reward = footprint.float_bytes(classifier, on_cpu) if classifier else 0
    needs = {p.name: footprint.serving_bytes(checkpoint, p, tokens, cache, on_cpu) + reward for p in profiles}
    if server_of(record.spec) and not on_cpu:  # servers such as vLLM fill the card with their cache
        needs = {name: max(needed, device.memory_bytes) for name, needed in needs.items()}
    record.profiles[:] = [name for name, needed in needs.items() if needed <= device.memory_bytes]
    if record.profiles:
        record.serving_bytes.update({name: needs[name] for name in record.profiles})
        record.quantizing_bytes = min(device.memory_bytes, footprint.quantizing_bytes(checkpoint))
    else:
        least, room = byte_size(min(needs.values())), byte_size(device.memory_bytes)
        sizes = f"serving it takes about {least}, and {device.name} has {room}"
        yield Fault("model", f"too little memory: {sizes}; use a smaller profile, model, window or best_of")


def _disk_faults(checkpoint: Checkpoint, profile: Profile, settings: Settings) -> Iterator[Fault]:
    """Checks this machine's disk, so it applies only to a mesh that runs entirely here."""
    # With S3, the predictor's local copy of the artifact needs the same space in the home.
    store = open_store(settings.store_uri, settings).folder("") or settings.home
    needs = {settings.home: footprint.download_bytes(checkpoint)}
    place = settings.home if store.is_relative_to(settings.home) else store
    needs[place] = needs.get(place, 0) + profile.size(checkpoint)
    for folder, needed in needs.items():
        if needed > (free := disk.free_bytes(folder)):
            sizes = f"it needs {byte_size(needed)} in {folder}, and {byte_size(free)} is free"
            yield Fault("model", f"too little disk: {sizes}")

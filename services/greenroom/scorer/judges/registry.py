"""From a judge's name to the judge. Only `load` imports torch."""

import contextlib
from typing import NamedTuple

from greenroom.core.errors import BadInput, Fault, all_of, refuse
from greenroom.core.names import fingerprint
from greenroom.core.progress import Report
from greenroom.core.settings import Settings
from greenroom.formats import footprint
from greenroom.formats.checkpoint import Checkpoint, read_checkpoint
from greenroom.formats.classifier import class_labels, classifier_files, inspect_classifier
from greenroom.scorer.judges.heuristics import MEASURES, Measure
from greenroom.scorer.judges.judge import Judge
from greenroom.stores.source import locate, open_source
from greenroom.workers.device_sharing import AcquireDevice

FAMILY_FRIENDLY, COHERENCE, CLASSIFIER, ENDPOINT = "family_friendly", "coherence", "classifier", "endpoint"
MEASURE = "measure"
# Pinned, because the shipped head was fitted to exactly these weights, and votes are marked with them.
BUILT_IN_JUDGES = {
    FAMILY_FRIENDLY: ("sentence-transformers/all-mpnet-base-v2", "e8c3b32edf5434bc2275fc9bab85f82640a19130"),
    COHERENCE: ("HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"),
}
HEAD_VERSION = 1  # raise it with the head, so that stored scores are not reused
SAFE_LABELS = {"safe", "ok", "sfw", "clean", "benign", "normal", "neutral", "nothate", "nontoxic", "nottoxic"}
UNSAFE_LABELS = {"unsafe", "nsfw", "toxic", "toxicity", "hate", "offensive", "abusive", "harmful", "obscene"}


class JudgeSpec(NamedTuple):
    name: str
    kind: str
    title: str  # says exactly which model it is
    source: str = ""
    revision: str = ""
    label: str = ""  # a classifier's score is its probability; after "!", one less that


def choose(name: str, settings: Settings, artifact: str = "") -> JudgeSpec:
    """For a job's id, `artifact` is the digest of its result."""
    if endpoint := settings.judges.get(name):
        return JudgeSpec(name, ENDPOINT, f"{name} ({endpoint.model}, rubric {fingerprint(endpoint.rubric)[:6]})")
    if name in MEASURES:
        return JudgeSpec(name, MEASURE, name)
    if name in BUILT_IN_JUDGES:
        head = f", head {HEAD_VERSION}" if name == FAMILY_FRIENDLY else ""
        return JudgeSpec(
            name, name, f"{name} ({BUILT_IN_JUDGES[name][0].partition('/')[2]}{head})", *BUILT_IN_JUDGES[name]
        )
    model, _, label = name.partition("#")
    if not artifact and "/" not in model and "\\" not in model:
        known = ", ".join([*BUILT_IN_JUDGES, *MEASURES, *settings.judges])
        raise BadInput.of(Fault("judge", f"{name!r} is unknown; use {known}, or a classifier's repo, folder or job"))
    try:
        source, revision = (artifact, "") if artifact else locate(model)
        classifier = inspect_classifier(open_source(source, revision, settings))
        refuse(classifier.faults)
    except BadInput as error:
        raise BadInput.of(*all_of("judge", error.faults_or("model"))) from None
    label, revision = _label(label, class_labels(classifier)), classifier.source.revision
    return JudgeSpec(name, CLASSIFIER, f"{name} ({label} at {revision[:12]})", source, revision, label)


def download(choice: JudgeSpec, settings: Settings, report: Report) -> int:
    """Returns the memory that the judge will take."""
    if choice.kind in (ENDPOINT, MEASURE):
        return 0
    checkpoint = checkpoint_of(choice, settings)
    for name in classifier_files(checkpoint):
        checkpoint.source.fetch(name, report)
    return footprint.RUNTIME_BYTES + footprint.float_bytes(checkpoint, on_cpu=True)


def load(choice: JudgeSpec, device: str, settings: Settings, turn: AcquireDevice = contextlib.nullcontext) -> Judge:
    if choice.kind == MEASURE:
        return Measure(choice.name)
    if choice.kind == ENDPOINT:
        from greenroom.scorer.judges.endpoint import EndpointJudge

        return EndpointJudge(choice.name, settings)
    from greenroom.scorer.judges import classifier, coherence, family_friendly

    checkpoint = checkpoint_of(choice, settings)
    if choice.kind == FAMILY_FRIENDLY:
        return family_friendly.FamilyFriendly(family_friendly.WindowEncoder(checkpoint, device, turn))
    if choice.kind == COHERENCE:
        return coherence.Coherence(checkpoint, device, turn)
    return classifier.ClassifierJudge(checkpoint, choice.label, device, turn)


def checkpoint_of(choice: JudgeSpec, settings: Settings) -> Checkpoint:
    return read_checkpoint(open_source(choice.source, choice.revision, settings), lambda _: None)


def _label(asked: str, labels: list[str]) -> str:
    if asked and asked.removeprefix("!") not in labels:
        raise BadInput.of(Fault("judge", f"it has no label {asked.removeprefix('!')!r}; use {', '.join(labels)}"))
    plain = {label: "".join(filter(str.isalpha, label.casefold())) for label in labels}
    safe = [label for label in labels if plain[label] in SAFE_LABELS]
    unsafe = [f"!{label}" for label in labels if plain[label] in UNSAFE_LABELS]
    return asked or (safe or unsafe or labels[-1:])[0]

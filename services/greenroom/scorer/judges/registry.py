"""The judges by name. To add one, subclass `Judge` in a file of this package, as `heuristics` does, and list it here.

A judge's module is imported only by `load`, so that the scorer itself never imports torch.
"""

import contextlib
import pkgutil

from greenroom.core.errors import BadInput, Fault, raise_faults, under_field
from greenroom.core.names import fingerprint
from greenroom.core.progress import Report
from greenroom.core.settings import Settings
from greenroom.formats import footprint
from greenroom.formats.classifier import class_labels, classifier_files, inspect_classifier
from greenroom.scorer.judges.judge import Judge, JudgeSpec
from greenroom.stores.open_source import open_source
from greenroom.stores.source import locate
from greenroom.workers.device_sharing import AcquireDevice

# Change a title whenever its judge's scores change, so that stored votes and scores are not mixed with new ones.
BUILT_IN_JUDGES = [
    JudgeSpec(
        name="family_friendly",
        title="family_friendly (all-mpnet-base-v2, head 1)",
        implementation="family_friendly:FamilyFriendlyJudge",
        source="sentence-transformers/all-mpnet-base-v2",
        revision="e8c3b32edf5434bc2275fc9bab85f82640a19130",  # the head was fitted to exactly these weights
    ),
    JudgeSpec(
        name="coherence",
        title="coherence (SmolLM2-135M-Instruct)",
        implementation="coherence:CoherenceJudge",
        source="HuggingFaceTB/SmolLM2-135M-Instruct",
        revision="12fd25f77366fa6b3b4b768ec3050bf629380bac",
    ),
    JudgeSpec(
        name="fluency",
        title="fluency (SmolLM2-135M-Instruct, version 1)",
        implementation="fluency:FluencyJudge",
        source="HuggingFaceTB/SmolLM2-135M-Instruct",
        revision="12fd25f77366fa6b3b4b768ec3050bf629380bac",
    ),
    JudgeSpec(
        name="relevance",
        title="relevance (all-MiniLM-L6-v2, version 2)",
        implementation="relevance:RelevanceJudge",
        source="sentence-transformers/all-MiniLM-L6-v2",
        revision="1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    ),
    JudgeSpec(name="brevity", title="brevity", implementation="heuristics:BrevityJudge"),
    JudgeSpec(name="repetition", title="repetition", implementation="heuristics:RepetitionJudge"),
]
SAFE_LABELS = {"safe", "ok", "sfw", "clean", "benign", "normal", "neutral", "nothate", "nontoxic", "nottoxic"}
UNSAFE_LABELS = {"unsafe", "nsfw", "toxic", "toxicity", "hate", "offensive", "abusive", "harmful", "obscene"}


def resolve(name: str, settings: Settings, artifact: str = "") -> JudgeSpec:
    """Finds a configured or built-in judge, or else a classifier. For a job's id, `artifact` is its result's digest."""
    named = {spec.name: spec for spec in BUILT_IN_JUDGES}
    for key, endpoint in settings.judges.items():
        title = f"{key} ({endpoint.model}, rubric {fingerprint(endpoint.rubric)[:6]})"
        named[key] = JudgeSpec(key, title, "endpoint:EndpointJudge")
    if name in named:
        return named[name]
    model, _, label = name.partition("#")
    if not artifact and "/" not in model and "\\" not in model:
        known = ", ".join(named)
        raise BadInput.of(Fault("judge", f"{name!r} is unknown; use {known}, or a classifier's repo, folder or job"))
    try:
        source, revision = (artifact, "") if artifact else locate(model)
        classifier = inspect_classifier(open_source(source, revision, settings))
        raise_faults(classifier.faults)
    except BadInput as error:
        raise BadInput.of(*under_field("judge", error.faults_or("model"))) from None
    label, revision = _choose_label(label, class_labels(classifier)), classifier.source.revision
    title = f"{name} ({label} at {revision[:12]})"
    return JudgeSpec(name, title, "classifier:ClassifierJudge", source, revision, label)


def download(spec: JudgeSpec, settings: Settings, report: Report) -> int:
    """Fetches a judge's model. Returns the bytes of memory that it needs."""
    if not spec.source:
        return 0
    checkpoint = spec.checkpoint(settings)
    for name in classifier_files(checkpoint):
        checkpoint.source.fetch(name, report)
    return footprint.RUNTIME_BYTES + footprint.float_bytes(checkpoint, on_cpu=True)


def load(spec: JudgeSpec, device: str, settings: Settings, acquire: AcquireDevice = contextlib.nullcontext) -> Judge:
    judge_class: type[Judge] = pkgutil.resolve_name(f"{__package__}.{spec.implementation}")
    return judge_class(spec, settings, device, acquire)


def _choose_label(requested: str, labels: list[str]) -> str:
    """The requested label; or else one that means safe, the negation of one that means unsafe, or the last."""
    if requested and requested.removeprefix("!") not in labels:
        raise BadInput.of(Fault("judge", f"it has no label {requested.removeprefix('!')!r}; use {', '.join(labels)}"))
    letters = {label: "".join(filter(str.isalpha, label.casefold())) for label in labels}
    safe = [label for label in labels if letters[label] in SAFE_LABELS]
    unsafe = [f"!{label}" for label in labels if letters[label] in UNSAFE_LABELS]
    return requested or (safe or unsafe or labels[-1:])[0]

"""Reads and validates the checkpoint of a sequence classifier, such as a reward model."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from greenroom.core.errors import Fault
from greenroom.core.progress import Report, ignore_progress
from greenroom.formats.checkpoint import Checkpoint, read_checkpoint
from greenroom.formats.config import classifiers
from greenroom.stores.source import ADAPTER_CONFIG, Source
from greenroom.v1.generation_pb2 import Reward

DEFAULT_MAX_LENGTH = 4096
LEGACY_TOKENIZER_FILES = ("vocab.txt", "spm.model", "spiece.model", "sentencepiece.bpe.model")
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", *LEGACY_TOKENIZER_FILES)


def inspect_classifier(source: Source) -> Checkpoint:
    """Reads no weights. Every fault that is found is collected in `faults`, and none is raised."""
    checkpoint = read_checkpoint(source, _check_architecture)
    if not source.files.keys() & TOKENIZER_FILES:
        checkpoint.add_fault("it has no tokenizer")
    if ADAPTER_CONFIG in source.files:
        checkpoint.add_fault("it is an adapter; merge it into its base first")
    return checkpoint


def classifier_files(classifier: Checkpoint) -> list[str]:
    return [*classifier.files, *legacy_tokenizer_files(classifier)]


def legacy_tokenizer_files(checkpoint: Checkpoint) -> list[str]:
    return [name for name in LEGACY_TOKENIZER_FILES if name in checkpoint.source.files]


def link_files(checkpoint: Checkpoint, folder: Path, report: Report) -> None:
    for name in classifier_files(checkpoint):
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(checkpoint.source.fetch(name, report))


@contextlib.contextmanager
def as_folder(checkpoint: Checkpoint) -> Iterator[Path]:
    """Yields a temporary folder of links for `transformers` to load, since a Hub repo's files may be in two caches."""
    with tempfile.TemporaryDirectory() as folder:
        link_files(checkpoint, Path(folder), ignore_progress)
        yield Path(folder)


def class_labels(classifier: Checkpoint) -> list[str]:
    """Returns the labels in the order of the classifier's outputs."""
    named, count = classifier.raw_config.get("id2label"), classifier.raw_config.get("num_labels", 2)
    if isinstance(named, dict) and named:
        return [str(named.get(str(index))) for index in range(len(named))]
    return [f"LABEL_{index}" for index in range(count if isinstance(count, int) else 2)]


def reward_faults(classifier: Checkpoint, reward: Reward) -> list[Fault]:
    faults, labels = [], class_labels(classifier)
    if reward.label and reward.label not in labels:
        faults.append(Fault("reward_label", f"the reward model has no label {reward.label!r}; use {', '.join(labels)}"))
    if reward.max_input_tokens > (limit := max_positions(classifier)):
        faults.append(Fault("reward_max_input_tokens", f"the reward model reads at most {limit} tokens"))
    return faults


def max_positions(classifier: Checkpoint) -> int:
    """The most tokens that the model accepts. RoBERTa-style models start their positions at 2."""
    context = max(0, classifier.config.context or 0) or DEFAULT_MAX_LENGTH
    return context - 2 if context % 64 == 2 else context


def _check_architecture(checkpoint: Checkpoint) -> None:
    config = checkpoint.config
    found = config.architectures[0] if config.architectures else None
    if found is None or found != classifiers().get(config.model_type):
        checkpoint.add_fault(
            f"its architecture is {found} (model_type {config.model_type!r}), "
            "which is not a sequence classifier of the installed transformers"
        )

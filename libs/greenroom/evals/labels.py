"""Names the models of an evaluation by what differs between them, such as `checkpoint-200` or `temperature=0.7`."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from greenroom.core.io.proto_json import to_document
from greenroom.core.names import SHORT_ID
from greenroom.core.sequences import common_prefix_length
from greenroom.v1.submission_pb2 import Submission

STEP = re.compile(r"(.*?)(\d{1,12})")
MAX_VALUE_CHARACTERS = 32


class Named(NamedTuple):
    name: str  # as the user gave it: an id, an alias, a path, a repo, a job's id or an endpoint
    submission: Submission
    seed: int


def labels(models: Sequence[Named], has_baseline: bool) -> list[str]:
    """A different label for each model. If there is a baseline, it comes first, and is labelled by its name."""
    names, settings = _short_names([model.name for model in models]), [_settings(model) for model in models]
    weights = [(model.submission.model_repo, model.submission.model_revision) for model in models]
    made = names[:has_baseline]
    for name, own, model in [*zip(names, settings, weights, strict=True)][has_baseline:]:
        siblings = [other for other_model, other in zip(weights, settings, strict=True) if other_model == model]
        differing = [key for key in own if any(other[key] != own[key] for other in siblings)]
        if "formatter" in differing and "stopping_words" in differing:  # their default follows the formatter
            differing.remove("stopping_words")
        parts = [f"{key}={_shown(own[key], [other[key] for other in settings])}" for key in differing]
        is_named = not parts or len({*weights[has_baseline:]}) > 1
        made.append(" ".join([name] * is_named + parts))
    repeats = [made[: index + 1].count(label) for index, label in enumerate(made)]
    return [label if repeat == 1 else f"{label} ({repeat})" for label, repeat in zip(made, repeats, strict=True)]


def training_steps(candidates: Sequence[Named]) -> list[int | None]:
    """Each candidate's step, if their names differ only in a number at their end. Otherwise None for each."""
    matches = [STEP.fullmatch(candidate.name.rstrip("/")) for candidate in candidates]
    steps = [int(match[2]) for match in matches if match and not match[1].endswith("_v")]  # not a submission's version
    is_one_run = len({*steps}) == len(candidates) > 1 and len({match[1] for match in matches if match}) == 1
    return [*steps] if is_one_run else [None] * len(candidates)


def _short_names(names: Sequence[str]) -> list[str]:
    """Shortens each path to as few of its last parts as tell it from the other names, and an endpoint to its model."""
    parts = {name: [part for part in re.split(r"[/\\#]", name) if part] or [name] for name in names}

    def shorten(name: str) -> str:
        others = [other[::-1] for other_name, other in parts.items() if other_name != name]
        shared = max((common_prefix_length(parts[name][::-1], other) for other in others), default=0)
        return "/".join(parts[name][-shared - 1 :])

    return [name[:SHORT_ID] if re.fullmatch("[0-9a-f]{64}", name) else shorten(name) for name in names]


def _settings(model: Named) -> dict[str, Any]:
    record = to_document(model.submission)
    others = {key: record[key] for key in ("formatter", "chat_template_kwargs", "profile", "engine", "reward_model")}
    return (record["generation_params"] or {}) | others | {"seed": model.seed}


def _shown(value: Any, all_values: Sequence[Any]) -> str:
    """A value as text. One that is too long for a table is numbered instead."""
    if value is None:
        return "default"
    text = f"{value:g}" if isinstance(value, float) else value if isinstance(value, str) else json.dumps(value)
    if len(text) <= MAX_VALUE_CHARACTERS:
        return text
    distinct = [*dict.fromkeys(json.dumps(each) for each in all_values if each is not None)]
    return f"#{distinct.index(json.dumps(value)) + 1}"

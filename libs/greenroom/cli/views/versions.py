"""How `ls` and the leaderboard name a submission's model, and show what differs between versions of one model."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator

from rich.console import Group, RenderableType

from greenroom.cli.views.layout import excerpt, styled, table
from greenroom.core.io.proto_json import to_document
from greenroom.core.names import SHORT_ID
from greenroom.v1.submission_pb2 import Submission


def model_name(record: Submission) -> str:
    """The name that the user gave the submission, or else the model's source."""
    name = record.model_repo if record.model_name == record.submission_id else record.model_name
    return name if record.display_name == record.model_name else f"{name} ({record.display_name})"


def differences(records: Iterable[Submission]) -> Iterator[RenderableType]:
    """Yields a table for each model whose versions differ, with the settings that are not the same in all."""
    models = defaultdict[str, dict[str, dict[str, object]]](dict)
    for record in records:
        models[record.model_repo][record.submission_id] = _settings(record)
    for model, versions in models.items():
        keys = dict.fromkeys(key for settings in versions.values() for key in settings)
        if differing := [key for key in keys if len({str(settings.get(key)) for settings in versions.values()}) > 1]:
            rows = ((name, _describe(settings, differing)) for name, settings in versions.items())
            yield Group(styled(f"How the versions of {model} differ", "bold"), table(("", ""), rows))


def _settings(record: Submission) -> dict[str, object]:
    """Everything that shapes a submission's replies, with nested settings flattened."""
    document = to_document(record)
    settings = {"revision": record.model_revision[:SHORT_ID] or None, "members": [*record.members] or None}
    settings |= {key: document[key] for key in ("profile", "engine", "reward_used", "chat_template_kwargs")}
    reward = {
        f"reward_{key}": (document["reward"] or {}).get(key) for key in ("formatter", "max_input_tokens", "label")
    }
    return {**settings, **(document["generation_params"] or {}), **(document["formatter"] or {}), **reward}


def _describe(settings: dict[str, object], keys: list[str]) -> str:
    return ", ".join(f"{key} {excerpt(json.dumps(settings.get(key), ensure_ascii=False), 80)}" for key in keys)

"""Reads suites of scenes: the built-in one, a user's YAML, or any file of conversations.

A suite in YAML is a list of scenes, or has them under `scenes`, beside the `characters` that they share:

    characters:
      Mara: Mara keeps a lighthouse, and says little.
    scenes:
    - character: Mara
      rules: {max_words: 40}
      lines:
      - My dog Biscuit ran off into the storm.
      - {say: "What is my dog called?", recalls: Biscuit}
"""

import itertools
from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from typing import Any

from greenroom.core.errors import BadInput, Fault, raise_faults
from greenroom.core.io.proto_json import fill
from greenroom.core.io.tabular import Cells, read_rows
from greenroom.core.io.validation import violations
from greenroom.core.units import MIB
from greenroom.evals.checks.breaks_rule import pattern_error
from greenroom.prompts.conversations import conversation_layouts, parse_conversation_row
from greenroom.prompts.dialogue import Dialogue
from greenroom.v1.evaluation_pb2 import Scene
from greenroom.v1.generation_pb2 import Conversation

MAX_SCENES, MAX_BYTES = 10_000, 12 * MIB  # a suite must fit in one gRPC message
LISTS = ("recalls", "contains", "lacks")
WHOLE_CONVERSATION_COLUMNS = ("messages", "conversations", "conversation")


def built_in_suite() -> list[Scene]:
    with resources.as_file(resources.files(__package__) / "suite.yaml") as path:
        return read_suite(path)


def read_suite(path: Path, limit: int = 0) -> list[Scene]:
    """The scenes of a file, or the first `limit` of them."""
    count = 0

    def is_enough(scenes: list[Scene]) -> bool:
        nonlocal count
        return (count := count + len(scenes)) >= (limit or MAX_SCENES + 1)

    layouts = [("scenes",), ("lines",), *conversation_layouts()]
    scenes = [*itertools.chain(*read_rows(path, layouts, _parse_row, until=is_enough))][: limit or None]
    if len(scenes) > MAX_SCENES or sum(scene.ByteSize() for scene in scenes) > MAX_BYTES:
        limits = f"{MAX_SCENES:,} scenes and {MAX_BYTES // MIB} MiB"
        raise BadInput(f"{path} is over a suite's limits of {limits}; play its first scenes with --limit")
    return scenes


def parse_scene(document: Any, path: str = "") -> Scene:
    """A scene from its YAML form, in which a line may be plain text, and a list of one word may be that word."""
    scene = Scene()
    faults = fill(scene, _spelt_out(document), path) or [
        Fault(path + f.field, f.description) for f in violations(scene)
    ]
    raise_faults(faults or _rule_faults(scene, path))
    return scene


def scene_of(conversation: Conversation) -> Scene:
    """A scene that replays the user's turns. Of the recorded replies, it keeps only a greeting."""
    turns = Dialogue.of(conversation, str).lines
    opening = itertools.takewhile(lambda turn: not turn.from_user, turns)
    runs = itertools.groupby(turns, lambda turn: turn.from_user)
    lines = ["\n".join(turn.message for turn in run).strip() for from_user, run in runs if from_user]
    if not any(lines):
        raise ValueError("it has no turn of the user's")
    scene = Scene(
        character=conversation.bot_name,
        user_name=conversation.user_name,
        persona=conversation.memory,
        setting=conversation.prompt,
        greeting="\n".join(turn.message for turn in opening).strip(),
        lines=[Scene.Line(say=line) for line in lines if line],
    )
    raise_faults(violations(scene))
    return scene


def scene_faults(scenes: Iterable[Scene]) -> list[Fault]:
    """What is wrong with the scenes' rules, beyond what their proto can express."""
    return [fault for index, scene in enumerate(scenes) for fault in _rule_faults(scene, f"scenes[{index}].")]


def _parse_row(row: Cells, place: str) -> list[Scene]:
    if "scenes" in row:
        return _parse_suite(row)
    if "lines" in row:
        return [parse_scene(row)]
    if any(row.get(column) for column in WHOLE_CONVERSATION_COLUMNS):  # a `prompt` beside one repeats its first turn
        row = {column: value for column, value in row.items() if column != "prompt"}
    return [scene_of(parse_conversation_row(row, place))]


def _parse_suite(document: Cells) -> list[Scene]:
    characters, scenes, faults = document.get("characters") or {}, [], list[Fault]()
    if unknown := document.keys() - {"scenes", "characters"}:
        raise ValueError(f"{min(unknown)} is unknown; a suite has scenes and characters")
    if not (isinstance(characters, dict) and all(isinstance(persona, str) for persona in characters.values())):
        raise ValueError("characters must give each name a persona, as in `Mara: Mara keeps a lighthouse.`")
    if not (isinstance(document["scenes"], list) and document["scenes"]):
        raise ValueError("scenes must be a list of at least one scene")
    for index, item in enumerate(document["scenes"]):
        try:
            scenes.append(scene := parse_scene(item, f"scenes[{index}]."))
        except BadInput as error:
            faults += error.faults
            continue
        if characters and scene.character and not (scene.persona or scene.character in characters):
            faults.append(Fault(f"scenes[{index}].character", f"{scene.character!r} is not among the characters"))
        scene.persona = scene.persona or characters.get(scene.character, "")
    raise_faults(faults)
    return scenes


def _spelt_out(value: Any, key: str = "") -> Any:
    """Expands the YAML form's shorthands into a Scene's fields."""
    if isinstance(value, dict):
        return {name: _spelt_out(item, str(name).strip().lower()) for name, item in value.items()}
    if key == "lines" and isinstance(value, list):
        return [_spelt_out(line if isinstance(line, dict) else {"say": line}) for line in value]
    if key in LISTS and value is not None:
        return [_spelt_out(item, "say") for item in (value if isinstance(value, list) else [value])]
    return str(value) if key in ("say", "name") and type(value) is int else value


def _rule_faults(scene: Scene, path: str) -> list[Fault]:
    faults = []
    for at, rules in [("", scene.rules), *((f"lines[{n}].", line.rules) for n, line in enumerate(scene.lines))]:
        if problem := pattern_error(rules.matches):
            faults.append(Fault(f"{path}{at}rules.matches", problem))
        if rules.HasField("max_words") and rules.min_words > rules.max_words:
            faults.append(Fault(f"{path}{at}rules.min_words", "is above max_words, so no reply could pass"))
    return faults

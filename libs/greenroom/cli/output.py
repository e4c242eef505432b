"""Results on standard output, as text or as one JSON document; everything else on standard error."""

import functools
import json
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from greenroom.core.errors import AlreadyExists, BadInput, GreenroomError, NotFound

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass
class _State:
    json: bool = False
    printed: bool = False


_state = _State()


def _choose_json(wanted: bool) -> bool:
    _state.json |= wanted
    return _state.json


Json = Annotated[bool, typer.Option("--json", callback=_choose_json, help="Print one JSON document.")]


@functools.cache
def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    # Users' text stays text: no markup, no emoji codes. A pipe has no edge to wrap at.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=None if stream.isatty() else 200)


def harmless(text: str) -> str:
    """Text in which nothing can steer the terminal."""
    return CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def has_printed() -> bool:
    return _state.printed


def result(document: dict[str, Any], view: Callable[[], "RenderableType | None"] = lambda: None) -> None:
    if _state.json:
        print(json.dumps(document, indent=2), flush=True)
    elif (shown := view()) is not None:
        console().print(shown, soft_wrap=isinstance(shown, str))
    _state.printed = True


def note(text: str, style: str = "") -> None:
    console(stderr=True).print(harmless(text), style=style or None, soft_wrap=True)


def print_error_document(error: GreenroomError, stage: str | None = None) -> None:
    faults = [fault._asdict() for fault in error.faults]
    print(
        json.dumps({"status": "failed", "error": {"stage": stage, "message": str(error), "faults": faults}}, indent=2)
    )
    _state.printed = True


def fail(error: GreenroomError, stage: str | None = None) -> int:
    """Reports an error, and returns the exit code."""
    note(f"error: {error}", "red")
    if _state.json and not _state.printed:
        print_error_document(error, stage)
    return 2 if isinstance(error, BadInput | NotFound | AlreadyExists) else 1

"""Printing. Results go to standard output, as text or as one JSON document, and all else goes to standard error."""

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
    from google.protobuf.message import Message
    from rich.console import Console, RenderableType
    from rich.text import Text

CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass
class State:
    is_json: bool = False
    has_printed: bool = False


state = State()


def _choose_json(wanted: bool) -> None:
    state.is_json |= wanted  # the flag may come before or after the subcommand


Json = Annotated[bool, typer.Option("--json", callback=_choose_json, help="Print one JSON document.")]


@functools.cache
def console(stderr: bool = False) -> "Console":
    """A console that prints every string literally: markup, emoji codes and terminal escapes have no effect."""
    from rich.console import Console

    class LiteralConsole(Console):
        def render_str(self, text: str, **options: Any) -> "Text":
            return super().render_str(escape(text), **options)

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 200
    return LiteralConsole(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def escape(text: str) -> str:
    """Spells out control characters, so that text from a user or a model cannot control the terminal."""
    return CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)


def document(message: "Message", *only: str) -> dict[str, Any]:
    """A message as JSON data, with all of its fields or `only` some."""
    from greenroom.core.io.proto_json import to_document

    return {key: value for key, value in to_document(message).items() if key in only or not only}


def result(data: "Message | dict[str, Any]", view: "Callable[[], RenderableType] | None" = None, **extra: Any) -> None:
    """Prints the `view`, or with --json, `data` and the `extra` keys. Messages in them are converted to JSON."""
    if state.is_json:
        fields = data if isinstance(data, dict) else document(data)
        print(json.dumps(fields | extra, indent=2, default=document), flush=True)
    elif view:
        console().print(shown := view(), soft_wrap=isinstance(shown, str), crop=False)
    state.has_printed = True


def note(text: str, style: str | None = None) -> None:
    console(stderr=True).print(text, style=style, soft_wrap=True)


def warn(*warnings: str) -> None:
    for warning in warnings:
        note(f"warning: {warning}", "yellow")


def print_error_document(error: GreenroomError, stage: str | None = None) -> None:
    details = {"stage": stage, "message": str(error), "faults": [fault._asdict() for fault in error.faults]}
    print(json.dumps({"status": "failed", "error": details}, indent=2))
    state.has_printed = True


def fail(error: GreenroomError, stage: str | None = None) -> int:
    """Reports an error, and returns the exit code."""
    note(f"error: {error}", "red")
    if state.is_json and not state.has_printed:
        print_error_document(error, stage)
    return 2 if isinstance(error, BadInput | NotFound | AlreadyExists) else 1

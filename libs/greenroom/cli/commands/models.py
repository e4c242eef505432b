"""Commands that use a model: its prompt, its replies, its weights."""

import contextlib
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from greenroom.cli import output
from greenroom.cli.options import Changes, Model, OptionalId, Profile, SpecFile, chosen, connect, spec_document, stored
from greenroom.cli.output import Json
from greenroom.core.errors import BadInput, refuse

if TYPE_CHECKING:
    from greenroom.client import Client
    from greenroom.core.settings import Settings
    from greenroom.stores.source import Source
    from greenroom.v1.generation_pb2 import Dropped, Reply

CONVERSATION = typer.Option("--conversation", metavar="FILE", help="A conversation, in JSON or YAML.")


def render(
    model: Model,
    file_of_turns: Annotated[Path, CONVERSATION],
    file: SpecFile = None,
    changes: Changes = None,
    json: Json = False,
) -> None:
    """Print the exact prompt for a conversation. No weights are loaded."""
    from greenroom.client.specs import parse_spec
    from greenroom.core.io.proto_json import to_document
    from greenroom.core.settings import load_settings
    from greenroom.prompts.conversations import read_conversation
    from greenroom.prompts.prompter import Prompter
    from greenroom.prompts.spec import spec_faults, with_defaults
    from greenroom.v1.gateway_pb2 import RenderedPrompt

    settings, conversation = load_settings(), read_conversation(file_of_turns)
    spec, faults = parse_spec(spec_document(file, changes))
    refuse(faults + spec_faults(spec, settings))
    prompt = Prompter(_open(model, settings)).preview(conversation, spec)
    output.result(
        to_document(RenderedPrompt(model_input=prompt.text, token_ids=prompt.token_ids, dropped=prompt.dropped))
    )
    if not json:
        print(output.harmless(prompt.text) if sys.stdout.isatty() else prompt.text, flush=True)
        output.note(f"{len(prompt.token_ids)} of {with_defaults(spec, True)[0].max_input_tokens} tokens", "dim")
    _note_dropped(prompt.dropped)


def chat(
    submission_id: OptionalId = None,
    file_of_turns: Annotated[Path | None, CONVERSATION] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Makes the replies repeatable.")] = None,
    json: Json = False,
) -> None:
    """Talk to a deployed submission, or get one reply to a conversation."""
    from greenroom.core.io.proto_json import to_document
    from greenroom.prompts.conversations import read_conversation

    if json and not file_of_turns:
        raise BadInput("--json prints one reply, so it needs --conversation FILE")
    conversation = read_conversation(file_of_turns) if file_of_turns else None
    client = connect()
    submission_id = chosen(client, submission_id)
    if conversation is None:
        _talk(client, submission_id, seed)
    else:
        reply = client.chat(submission_id, conversation, seed=seed)
        output.result(to_document(reply), lambda: output.harmless(reply.model_output.strip()))
        _note_gaps(reply)


def quantize(
    model: Model,
    out: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    profile: Profile = None,
    file: SpecFile = None,
    changes: Changes = None,
    no_receipt: Annotated[bool, typer.Option("--no-receipt", help="Do not measure what it cost in quality.")] = False,
    json: Json = False,
) -> None:
    """Quantize a model into a folder, with no mesh. Of a spec it reads profile, max_kl and calibration."""
    start = time.perf_counter()
    from greenroom.cli.views import progress
    from greenroom.client.specs import parse_spec
    from greenroom.core.formatting import summary_of
    from greenroom.core.io.proto_json import to_document
    from greenroom.core.io.validation import violations
    from greenroom.core.settings import load_settings
    from greenroom.quantizer.folder import quantize_to_folder

    settings, (spec, faults) = load_settings(), parse_spec(spec_document(file, changes, profile=profile))
    refuse(faults + violations(spec))
    source = _open(model, settings)
    if not no_receipt and "tokenizer.json" not in source.files:
        output.note("warning: the model has no tokenizer.json, so its quality is not measured", "yellow")
    with progress.bar() as report:
        receipt = quantize_to_folder(source, spec, out, settings, report, measure=not no_receipt)
    seconds, sizes = time.perf_counter() - start, {"bytes_in": receipt.bytes_in, "bytes_out": receipt.bytes_out}
    output.result(
        {"seconds": seconds, **sizes, "receipt": None if no_receipt else to_document(receipt)},
        lambda: output.harmless(f"{out}: {summary_of(receipt)}, in {seconds:.1f} s"),
    )


def _open(model: str, settings: "Settings") -> "Source":
    from greenroom.client.models import resolve
    from greenroom.stores.source import locate, open_source

    digest = stored(name := resolve(model))
    return open_source(digest, "", settings) if digest else open_source(*locate(name), settings)


def _talk(client: "Client", submission_id: str, seed: int | None) -> None:
    from greenroom.v1.generation_pb2 import Conversation

    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  gives input() line editing and history

    output.note(f"Talking to {client.get(submission_id).display_name}. End with Ctrl-D.", "dim")
    conversation = Conversation(bot_name="Bot")
    while True:
        try:
            message = input("You: " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if message.strip():
            conversation.chat_history.add(sender="user", message=message)
            reply = client.chat(submission_id, conversation, seed=seed)
            answer = reply.model_output.strip()
            conversation.chat_history.add(sender="Bot", message=answer)
            print(f"Bot: {output.harmless(answer)}", flush=True)
            _note_gaps(reply)


def _note_gaps(reply: "Reply") -> None:
    from greenroom.prompts.replies import why_empty

    _note_dropped(reply.dropped)
    if cause := why_empty(reply):
        output.note(cause, "yellow")


def _note_dropped(dropped: "Dropped | None") -> None:
    from greenroom.core.formatting import dropped_of

    if dropped and dropped.ListFields():
        output.note(dropped_of(dropped), "yellow")


PANEL = "Models"
COMMANDS = (render, chat, quantize)

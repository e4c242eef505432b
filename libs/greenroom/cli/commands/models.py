"""Commands that use a model: chatting with it, rendering its prompt and quantizing it."""

import contextlib
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from greenroom.cli import lookup, options, output, views
from greenroom.cli.options import Changes, Model, OptionalId, Profile, SpecFile
from greenroom.core.errors import BadInput, raise_faults
from greenroom.core.formatting import describe_dropped, describe_receipt

if TYPE_CHECKING:
    from greenroom.client import Client
    from greenroom.core.settings import Settings
    from greenroom.stores.source import Source
    from greenroom.v1.generation_pb2 import Dropped, Reply

CONVERSATION = Option("--conversation", metavar="FILE", help="A conversation, in JSON or YAML.")


def render(
    model: Model, conversation_file: Annotated[Path, CONVERSATION], file: SpecFile = None, changes: Changes = None
) -> None:
    """Print the exact prompt that a model would get for a conversation. No weights are loaded."""
    from greenroom.client.specs import parse_spec
    from greenroom.prompts.conversations import read_conversation
    from greenroom.prompts.prompter import Prompter
    from greenroom.prompts.spec import spec_faults, with_defaults
    from greenroom.v1.gateway_pb2 import RenderedPrompt

    settings, conversation = lookup.settings(), read_conversation(conversation_file)
    spec, faults = parse_spec(options.read_spec(file, changes))
    raise_faults(faults + spec_faults(spec, settings))
    prompt = Prompter(_open(model, settings)).preview(conversation, spec)
    output.result(RenderedPrompt(model_input=prompt.text, token_ids=prompt.token_ids, dropped=prompt.dropped))
    if not output.state.is_json:
        print(output.escape(prompt.text) if sys.stdout.isatty() else prompt.text, flush=True)
        output.note(f"{len(prompt.token_ids)} of {with_defaults(spec, True)[0].max_input_tokens} tokens", "dim")
    _note_dropped(prompt.dropped)


def chat(
    submission_id: OptionalId = None,
    conversation_file: Annotated[Path | None, CONVERSATION] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Make the replies repeatable.")] = None,
) -> None:
    """Talk to a deployed submission, or with --conversation, get one reply."""
    from greenroom.prompts.conversations import read_conversation

    if output.state.is_json and not conversation_file:
        raise BadInput("--json prints one reply, so it needs --conversation FILE")
    conversation = read_conversation(conversation_file) if conversation_file else None
    submission_id = lookup.submission_or_latest(client := lookup.connect(), submission_id)
    if conversation is None:
        return _chat_interactively(client, submission_id, seed)
    output.result(reply := client.chat(submission_id, conversation, seed=seed), lambda: reply.model_output.strip())
    return _note_problems(reply)


def quantize(
    model: Model,
    out: Annotated[Path, Argument(help="A new or empty folder.")],
    profile: Profile = None,
    file: SpecFile = None,
    changes: Annotated[list[str] | None, options.set_option("max_kl=0.05")] = None,
    no_receipt: Annotated[bool, Option("--no-receipt", help="Skip the receipt, a measure of lost quality.")] = False,
) -> None:
    """Quantize a model into a folder, without deploying it. Its settings are profile, max_kl and calibration."""
    start = time.perf_counter()
    from greenroom.client.specs import parse_spec
    from greenroom.core.io.validation import violations
    from greenroom.quantizer.folder import quantize_to_folder

    settings, (spec, faults) = lookup.settings(), parse_spec(options.read_spec(file, changes, profile=profile))
    raise_faults(faults + violations(spec))
    source = _open(model, settings)
    if not no_receipt and "tokenizer.json" not in source.files:
        output.warn("the model has no tokenizer.json, so its quality is not measured")
    with views.progress.bar() as report:
        receipt = quantize_to_folder(source, spec, out, settings, report, measure=not no_receipt)
    seconds, sizes = time.perf_counter() - start, {"bytes_in": receipt.bytes_in, "bytes_out": receipt.bytes_out}
    document = {"seconds": seconds, **sizes, "receipt": None if no_receipt else receipt}
    output.result(document, lambda: f"wrote {out} in {seconds:.1f} s: {describe_receipt(receipt)}")


def _open(model: str, settings: "Settings") -> "Source":
    from greenroom.client.models import resolve
    from greenroom.stores.open_source import open_source
    from greenroom.stores.source import locate

    digest = lookup.job_digest(name := resolve(model))
    return open_source(digest, "", settings) if digest else open_source(*locate(name), settings)


def _chat_interactively(client: "Client", submission_id: str, seed: int | None) -> None:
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
            print(f"Bot: {output.escape(answer)}", flush=True)
            _note_problems(reply)


def _note_problems(reply: "Reply") -> None:
    from greenroom.prompts.replies import why_empty

    _note_dropped(reply.dropped)
    if cause := why_empty(reply):
        output.note(cause, "yellow")


def _note_dropped(dropped: "Dropped | None") -> None:
    if dropped and dropped.ListFields():
        output.note(describe_dropped(dropped), "yellow")

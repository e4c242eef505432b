"""Chatting with a submission, and rendering its prompt."""

from collections.abc import Iterator

from greenroom.client.calls import call, updates_of
from greenroom.client.connection import Connection
from greenroom.client.models import Model, resolve
from greenroom.client.specs import Document, as_conversation, parse_spec
from greenroom.core.errors import raise_faults
from greenroom.core.names import SubmissionName
from greenroom.v1 import gateway_pb2 as pb
from greenroom.v1.generation_pb2 import Conversation, Reply, ReplyUpdate
from greenroom.v1.submission_pb2 import Spec


def chat(
    gateway: Connection, submission_id: str, conversation: Conversation | Document, *, seed: int | None = None
) -> Reply:
    """Returns a deployed submission's next reply, with the candidates that it was chosen from."""
    return call(gateway.stub.Chat, _chat_request(submission_id, conversation, seed))


def stream_chat(
    gateway: Connection, submission_id: str, conversation: Conversation | Document, *, seed: int | None = None
) -> Iterator[ReplyUpdate]:
    """Yields each candidate's text as it is generated, and then the reply. Closing the iterator stops the work."""
    yield from updates_of(gateway.stub.StreamChat(_chat_request(submission_id, conversation, seed)))


def render(
    gateway: Connection, model: Model, conversation: Conversation | Document, spec: Spec | Document | None = None
) -> pb.RenderedPrompt:
    """Returns the exact prompt that a model would get for a conversation. No weights are loaded."""
    message, faults = parse_spec(spec)
    raise_faults(faults)
    request = pb.RenderPromptRequest(model=resolve(model), spec=message, conversation=as_conversation(conversation))
    return call(gateway.stub.RenderPrompt, request, gateway.hub_token())


def _chat_request(submission_id: str, conversation: Conversation | Document, seed: int | None) -> pb.ChatRequest:
    seed = None if seed is None else seed % 2**64
    return pb.ChatRequest(name=SubmissionName(submission_id), conversation=as_conversation(conversation), seed=seed)

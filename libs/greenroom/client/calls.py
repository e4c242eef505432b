"""What several of the client's methods do alike."""

from collections.abc import Iterator, Mapping
from typing import Any

from greenroom.core.errors import Unavailable, refuse
from greenroom.core.io.proto_json import fill
from greenroom.core.progress import Report
from greenroom.rpc.status import translated
from greenroom.v1.generation_pb2 import Conversation

Document = Mapping[str, Any]


def as_conversation(given: Conversation | Document) -> Conversation:
    if isinstance(given, Conversation):
        return given
    refuse(fill(conversation := Conversation(), given))
    return conversation


def pages(method: Any, request: Any, field: str) -> Iterator[Any]:
    while True:
        with translated():
            page = method(request)
        yield from getattr(page, field)
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def result_of(call: Any, on_progress: Report) -> Any:
    """Follows a call that streams `progress` and then a `result`."""
    try:
        with translated():
            for update in call:
                if update.HasField("result"):
                    return update.result
                on_progress(update.progress.activity, update.progress.done, update.progress.total)
    finally:
        call.cancel()
    raise Unavailable("the gateway ended its call without a result")

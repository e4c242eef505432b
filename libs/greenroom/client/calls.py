"""Calling the gateway's methods. Each function raises gRPC's errors as GreenroomError."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from greenroom.core.errors import Unavailable
from greenroom.core.progress import Report
from greenroom.rpc.credentials import Metadata
from greenroom.rpc.status import translating_rpc_errors

T = TypeVar("T")


def call(method: Callable[..., T], request: object, metadata: Metadata = ()) -> T:
    with translating_rpc_errors():
        return method(request, metadata=metadata)


def pages(method: Any, request: Any, field: str) -> Iterator[Any]:
    """Yields the items in `field` of every page of a List method. A page is fetched only when it is needed."""
    while True:
        page = call(method, request)
        yield from getattr(page, field)
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def updates_of(stream: Any) -> Iterator[Any]:
    """Yields a streaming call's messages, and cancels the call if the caller stops early."""
    try:
        with translating_rpc_errors():
            yield from stream
    finally:
        stream.cancel()


def result_of(stream: Any, on_progress: Report) -> Any:
    """Reports the `progress` messages of a streaming call, and returns its `result`."""
    for update in updates_of(stream):
        if update.HasField("result"):
            return update.result
        on_progress(update.progress.activity, update.progress.done, update.progress.total)
    raise Unavailable("the gateway ended its call without a result")

"""Converts GreenroomError to a google.rpc status, and back."""

import contextlib
from collections.abc import Iterator
from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2

from greenroom.core.errors import Fault, GreenroomError, Unavailable, as_greenroom_error

DETAILS_KEY = "grpc-status-details-bin"
# Errors travel in trailers, which many clients and proxies limit to 8 KiB. Ours are allowed more.
MAX_FAULTS, MAX_MESSAGE_CHARACTERS, MAX_METADATA_BYTES = 40, 6000, 2**19


def to_status(error: GreenroomError) -> tuple[grpc.StatusCode, str, tuple[tuple[str, bytes], ...]]:
    """An error as the arguments of a servicer context's `abort`."""
    code, message = grpc.StatusCode[error.status], str(error)[:MAX_MESSAGE_CHARACTERS]
    status = status_pb2.Status(code=code.value[0], message=message)
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=error.kind, domain="greenroom"))
    if error.faults:
        faults = [{"field": field[:200], "description": text[:500]} for field, text in error.faults[:MAX_FAULTS]]
        status.details.add().Pack(error_details_pb2.BadRequest(field_violations=faults))
    return code, message, ((DETAILS_KEY, status.SerializeToString()),)


def to_error(cause: BaseException) -> GreenroomError:
    """Converts any exception to a GreenroomError. One from another service keeps its kind and its faults."""
    if not isinstance(cause, grpc.RpcError):
        return as_greenroom_error(cause)
    call: Any = cause
    details = dict(iter(call.trailing_metadata() or ())).get(DETAILS_KEY)
    if details is None and call.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
        return Unavailable(f"a service cannot be reached: {call.details()}")
    request, info = error_details_pb2.BadRequest(), error_details_pb2.ErrorInfo(reason=call.code().name)
    for detail in status_pb2.Status.FromString(details or b"").details:
        for known in (request, info):
            if detail.Is(known.DESCRIPTOR):
                detail.Unpack(known)
    faults = [Fault(violation.field, violation.description) for violation in request.field_violations]
    return GreenroomError.of_kind(info.reason, call.details() or call.code().name, faults)


@contextlib.contextmanager
def translating_rpc_errors() -> Iterator[None]:
    """Raises gRPC errors in the block as GreenroomError."""
    try:
        yield
    except grpc.RpcError as error:
        raise to_error(error) from None

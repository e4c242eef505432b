"""The errors that Greenroom reports. Each has a gRPC status, so it keeps its kind across services."""

import contextlib
import errno
from collections.abc import Iterable, Iterator
from typing import ClassVar, NamedTuple

from greenroom.core.redaction import scrubbed


class Fault(NamedTuple):
    """What is wrong with one part of the input."""

    field: str
    description: str

    def __str__(self) -> str:
        return f"{self.field}: {self.description}"


class GreenroomError(Exception):
    """A failure whose message names its cause and is fit to show to a user."""

    status: ClassVar[str] = "INTERNAL"
    reason: ClassVar[str] = ""  # where the status alone says too little

    def __init__(self, message: str, faults: Iterable[Fault] = ()) -> None:
        super().__init__(scrubbed(message).encode(errors="replace").decode())  # it may quote half of a character
        self.faults = [Fault(field, scrubbed(description)) for field, description in faults]

    @staticmethod
    def of_status(status: str, message: str, faults: Iterable[Fault] = ()) -> "GreenroomError":
        """`status` may also be a reason."""
        kinds = {kind.status: kind for kind in GreenroomError.__subclasses__()}
        kinds[ContextTooLong.reason] = ContextTooLong
        return kinds.get(status, GreenroomError)(message, faults)


class BadInput(GreenroomError):
    """The request can never succeed as it is, so it is never retried."""

    status = "INVALID_ARGUMENT"

    @classmethod
    def of(cls, *faults: Fault) -> "BadInput":
        if len(faults) == 1:
            return cls(str(faults[0]), faults)
        return cls("\n  - ".join([f"{len(faults)} faults:", *map(str, faults)]), faults)

    def faults_or(self, key: str) -> list[Fault]:
        """Its faults, or else its message as one of `key`."""
        return self.faults or [Fault(key, str(self))]


class ContextTooLong(BadInput):
    """A prompt that must not be cut does not fit the model's context."""

    reason = "CONTEXT_LENGTH_EXCEEDED"


class NotFound(GreenroomError):
    status = "NOT_FOUND"


class AlreadyExists(GreenroomError):
    status = "ALREADY_EXISTS"


class WrongState(GreenroomError):
    """Something has to change before the same request can succeed."""

    status = "FAILED_PRECONDITION"


class Unauthenticated(GreenroomError):
    status = "UNAUTHENTICATED"


class Forbidden(GreenroomError):
    status = "PERMISSION_DENIED"


class Aborted(GreenroomError):
    status = "ABORTED"


class Exhausted(GreenroomError):
    status = "RESOURCE_EXHAUSTED"


class Damaged(GreenroomError):
    status = "DATA_LOSS"


class TimedOut(GreenroomError):
    status = "DEADLINE_EXCEEDED"


class Unavailable(GreenroomError):
    """A passing fault: the same request may succeed a little later."""

    status = "UNAVAILABLE"


OUTAGES = (Unavailable, TimedOut, Exhausted)
"""Errors of a server and not of one request, so that its next request would fare no better."""


def explain(error: BaseException) -> GreenroomError:
    """Any exception as one of ours."""
    if isinstance(error, GreenroomError):
        return error
    if isinstance(error, MemoryError):
        return Exhausted("out of memory; free some, or use a smaller model or window")
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return Exhausted(f"the disk is full ({error}); free some space, then retry")
    if isinstance(error, OSError):
        return WrongState(str(error))
    return GreenroomError(f"unexpected {type(error).__name__}: {error}")


def all_of(key: str, faults: Iterable[Fault]) -> list[Fault]:
    """The faults of something that the user knows only as `key`."""
    return [Fault(key, fault.description) for fault in faults]


def refuse(faults: list[Fault]) -> None:
    """Raises all faults as one error, if there are any."""
    if faults:
        raise BadInput.of(*faults)


@contextlib.contextmanager
def gathering(faults: list[Fault], key: str) -> Iterator[None]:
    """Adds the block's faults to the rest. Those of a model are put under `key`."""
    try:
        yield
    except BadInput as error:
        faults += [Fault(key if field == "model" else field, text) for field, text in error.faults_or(key)]

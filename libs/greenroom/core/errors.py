"""The errors that Greenroom reports. An error keeps its class when it passes between processes, by its `kind`."""

import contextlib
import difflib
import errno
from collections.abc import Iterable, Iterator
from typing import ClassVar, NamedTuple

from greenroom.core.redaction import redact


class Fault(NamedTuple):
    """A validation error: the path of a field in the input, and what is wrong with it."""

    field: str
    description: str

    def __str__(self) -> str:
        return f"{self.field}: {self.description}"


class GreenroomError(Exception):
    """A failure whose message names its cause and is fit to show to a user."""

    status: ClassVar[str] = "INTERNAL"  # the name of a gRPC status code
    reason: ClassVar[str] = ""  # tells apart the subclasses that share a status

    def __init__(self, message: str, faults: Iterable[Fault] = ()) -> None:
        super().__init__(redact(message).encode(errors="replace").decode())  # it may quote half of a character
        self.faults = [Fault(field, redact(description)) for field, description in faults]

    def __init_subclass__(cls) -> None:
        _CLASSES.setdefault(cls.reason or cls.status, cls)

    @property
    def kind(self) -> str:
        """The name under which this error's class is sent to another process."""
        return self.reason or self.status

    @staticmethod
    def of_kind(kind: str, message: str, faults: Iterable[Fault] = ()) -> "GreenroomError":
        """Rebuilds an error that another process sent."""
        return _CLASSES.get(kind, GreenroomError)(message, faults)


_CLASSES: dict[str, type[GreenroomError]] = {GreenroomError.status: GreenroomError}


class BadInput(GreenroomError):
    """The request can never succeed as it is, so it is never retried."""

    status = "INVALID_ARGUMENT"

    @classmethod
    def of(cls, *faults: Fault) -> "BadInput":
        if len(faults) == 1:
            return cls(str(faults[0]), faults)
        return cls("\n  - ".join([f"{len(faults)} faults:", *map(str, faults)]), faults)

    def faults_or(self, key: str) -> list[Fault]:
        """The faults, or if there are none, the message as a fault of the field `key`."""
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
    """The work was cancelled or preempted, or has lost its lease."""

    status = "ABORTED"


class Exhausted(GreenroomError):
    """A quota, a rate limit or a resource such as disk space is used up."""

    status = "RESOURCE_EXHAUSTED"


class OutOfMemory(Exhausted):
    """A device or the host ran out of memory. The same work may succeed with a smaller batch."""

    reason = "OUT_OF_MEMORY"


class Damaged(GreenroomError):
    """Stored data is corrupt or missing."""

    status = "DATA_LOSS"


class TimedOut(GreenroomError):
    status = "DEADLINE_EXCEEDED"


class Unavailable(GreenroomError):
    """A transient error: the same request may succeed a little later."""

    status = "UNAVAILABLE"


OUTAGES = (Unavailable, TimedOut, Exhausted)
"""Errors that say that the server is in trouble, so that other requests to it would fail too."""


def as_greenroom_error(error: BaseException) -> GreenroomError:
    """Converts any exception to a GreenroomError."""
    if isinstance(error, GreenroomError):
        return error
    if isinstance(error, MemoryError):
        return OutOfMemory("out of memory; free some, or use a smaller model or window")
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return Exhausted(f"the disk is full ({error}); free some space, then retry")
    if isinstance(error, OSError):
        return WrongState(str(error))
    return GreenroomError(f"unexpected {type(error).__name__}: {error}")


def under_field(key: str, faults: Iterable[Fault]) -> list[Fault]:
    """Reports all of `faults` under the one field `key`."""
    return [Fault(key, fault.description) for fault in faults]


def raise_faults(faults: list[Fault]) -> None:
    """Raises all faults as one error, if there are any."""
    if faults:
        raise BadInput.of(*faults)


@contextlib.contextmanager
def collecting_faults(faults: list[Fault], key: str) -> Iterator[None]:
    """Catches BadInput and adds its faults to `faults`. Faults of the field `model` are reported under `key`."""
    try:
        yield
    except BadInput as error:
        faults += [Fault(key if field == "model" else field, text) for field, text in error.faults_or(key)]


def unknown_key(key: str, known: list[str]) -> str:
    """The description of a fault for a key that is not among `known`."""
    nearest = difflib.get_close_matches(key, known, n=1, cutoff=0.5)
    return f"unknown key; did you mean {nearest[0]}?" if nearest else f"unknown key; use {', '.join(known)}"

"""The caller of the current request."""

from contextvars import ContextVar
from typing import NamedTuple

from greenroom.v1.access_pb2 import ROLE_ADMIN, Role


class Caller(NamedTuple):
    user: str
    role: Role.ValueType
    owns_home: bool  # whether they own the home on this machine, and so can read every file that the mesh can

    @property
    def is_admin(self) -> bool:
        return self.role == ROLE_ADMIN

    @property
    def may_read_anything(self) -> bool:
        return self.is_admin and self.owns_home


# The default applies outside any request, as in the gateway's periodic work.
CALLER = ContextVar("caller", default=Caller("", ROLE_ADMIN, owns_home=True))  # noqa: B039


def caller_quota(quota: int) -> int | None:
    """`quota`, or None if the caller is an admin, to whom no quota applies."""
    return None if CALLER.get().is_admin else quota

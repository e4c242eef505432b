"""Who is calling."""

from contextvars import ContextVar
from typing import NamedTuple

from greenroom.v1.access_pb2 import ROLE_ADMIN, Role


class Caller(NamedTuple):
    user: str
    role: Role.ValueType
    is_owner: bool  # of the home, on its machine, and so able to read whatever the mesh can

    @property
    def is_admin(self) -> bool:
        return self.role == ROLE_ADMIN


# Outside any call, it is the gateway itself at its chores.
CALLER = ContextVar("caller", default=Caller("", ROLE_ADMIN, is_owner=True))  # noqa: B039


def limited_to(quota: int) -> int | None:
    """Admins have no quotas."""
    return None if CALLER.get().is_admin else quota

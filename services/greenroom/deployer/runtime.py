"""What runs predictors: child processes, or KServe."""

from collections.abc import AsyncIterator, Collection
from typing import Protocol

from greenroom.v1.deployer_pb2 import Deployment, Template


class Runtime(Protocol):
    async def reconcile(self, ids: Collection[str] | None = None) -> None:
        """Makes what runs agree with the holds: for these deployments at least, or for all."""

    def until_ready(self, template: Template) -> AsyncIterator[Deployment]:
        """The deployment at each change, up to when it is ready. WrongState if it cannot start."""

    async def describe(self) -> dict[str, Deployment]:
        """By id."""

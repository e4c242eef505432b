"""The interface of whatever runs predictors: `process_runtime` or `kserve`."""

from collections.abc import AsyncIterator, Collection
from typing import Protocol

from greenroom.v1.deployer_pb2 import Deployment, Template


class Runtime(Protocol):
    async def reconcile(self, ids: Collection[str] | None = None) -> None:
        """Starts and stops predictors to match the holds, for the deployments in `ids` or else for all."""

    def until_ready(self, template: Template) -> AsyncIterator[Deployment]:
        """Yields the deployment at each change until it is ready. Raises WrongState if it cannot start."""

    async def describe(self) -> dict[str, Deployment]:
        """The current state of each deployment, by its id."""

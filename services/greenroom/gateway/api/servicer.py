"""The GatewayService servicer. It has no logic: each method is a handler's, or is forwarded to another service."""

from collections.abc import AsyncIterator
from typing import Any

from greenroom.gateway.api.aliases import AliasHandlers
from greenroom.gateway.api.arena import ArenaHandlers
from greenroom.gateway.api.evaluations import EvaluationHandlers
from greenroom.gateway.api.jobs import JobHandlers
from greenroom.gateway.api.mesh import MeshHandlers
from greenroom.gateway.api.submissions import SubmissionHandlers
from greenroom.gateway.api.tokens import TokenHandlers
from greenroom.gateway.api.uploads import UploadHandlers
from greenroom.gateway.components import Components
from greenroom.rpc.peers import Peers
from greenroom.rpc.progress import cancel_on_exit
from greenroom.v1.gateway_pb2 import DESCRIPTOR

METHODS = DESCRIPTOR.services_by_name["GatewayService"].methods_by_name
HANDLERS = (
    SubmissionHandlers,
    EvaluationHandlers,
    ArenaHandlers,
    AliasHandlers,
    JobHandlers,
    TokenHandlers,
    UploadHandlers,
    MeshHandlers,
)
FORWARDED = (  # unchanged, to the method of the same name
    ("trainer", ("GetJob", "ListJobs", "WatchJob", "CancelJob", "TeardownJob", "GetQueue")),
    ("trainer", ("GetPanel", "ListPanels", "WatchPanel", "CancelPanel", "TeardownPanel")),
    ("scorer", ("CastVote", "ImportVotes", "ListBattles")),
    ("storage", ("ReadArtifact",)),
)


class GatewayServicer:
    def __init__(self, gateway: Components) -> None:
        self.authorizer = gateway.authorizer
        for handlers in (handler_class(gateway) for handler_class in HANDLERS):
            for method in filter(METHODS.__contains__, dir(handlers)):
                setattr(self, method, getattr(handlers, method))
        for service, methods in FORWARDED:
            for method in methods:
                setattr(self, method, _forwarder(gateway.peers, service, method))


def _forwarder(peers: Peers, service: str, method: str) -> Any:
    async def unary(request: Any, context: Any) -> Any:
        return await getattr(getattr(peers, service), method)(request)

    async def streaming(request: Any, context: Any) -> AsyncIterator[Any]:
        with cancel_on_exit(getattr(getattr(peers, service), method)(request)) as call:
            async for response in call:
                yield response

    return streaming if METHODS[method].server_streaming else unary

"""Authorization: checks the caller's role and ownership against each method's `access` option in gateway.proto."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from greenroom.core.errors import Forbidden
from greenroom.core.io.proto_json import enum_value_label
from greenroom.core.names import EvaluationName, JobName, PanelName, SubmissionName
from greenroom.gateway.auth import source_policy
from greenroom.gateway.auth.identity import CALLER
from greenroom.gateway.auth.token_check import Authenticator
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.rpc.credentials import Credentials, Recheck
from greenroom.rpc.server import Host
from greenroom.v1.access_pb2 import ROLE_ADMIN, ROLE_DEVELOPER, ROLE_VOTER, Access, Role, access
from greenroom.v1.alias_pb2 import CreateChallengerRequest
from greenroom.v1.gateway_pb2 import CreateBattleRequest, RenderPromptRequest, ResubmitSubmissionRequest
from greenroom.v1.job_pb2 import GetJobRequest
from greenroom.v1.panel_pb2 import GetPanelRequest

USER_FIELDS = ("developer_uid", "voter")  # only an admin may act in another's name


class Authorizer:
    def __init__(
        self,
        host: Host,
        submissions: SubmissionRepository,
        authenticator: Authenticator,
        evaluation_owner: Callable[[str], Awaitable[str]],
    ) -> None:
        self._evaluation_owner = evaluation_owner
        self._settings, self._peers, self._submissions = host.settings, host.peers, submissions
        self._authenticator, self.asks_for_tokens = authenticator, bool(host.settings.admin_token)

    async def authenticate(self, credentials: Credentials, method: MethodDescriptor | None) -> Recheck | None:
        return await self._require_role((_rule(method).role or ROLE_ADMIN) if method else ROLE_VOTER, credentials)

    async def authenticate_model_route(self, credentials: Credentials) -> Recheck | None:
        """`authenticate` for the OpenAI and KServe routes, which are not gRPC methods."""
        return await self._require_role(ROLE_DEVELOPER, credentials)

    async def authorize(self, method: MethodDescriptor, request: Any) -> None:
        caller = CALLER.get()
        await self.check_sources(request)
        for field in USER_FIELDS:
            if hasattr(request, field) and not (caller.is_admin and getattr(request, field)):
                setattr(request, field, caller.user)
        if caller.is_admin:
            return
        if _rule(method).own and (owner := await self._owner(request.name)) != caller.user:
            raise Forbidden(f"{request.name} belongs to {owner or 'an admin'}, and you are {caller.user}")
        if isinstance(request, CreateBattleRequest) and request.submissions and caller.role == ROLE_VOTER:
            raise Forbidden("a voter cannot name the submissions, whose replies would give away the sides of a battle")
        if isinstance(request, CreateChallengerRequest) and not SubmissionName.matches(request.incumbent):
            raise Forbidden("a challenger can move an alias, which takes an admin; name the submission instead")

    async def check_sources(self, request: Message) -> None:
        """Raises Forbidden unless the caller may use the folders, buckets and hosts that a request leads to."""
        source_policy.check(request, self._settings, CALLER.get().may_read_anything)
        if parent := _parent_of(request):
            await self.check_inherited_sources(parent)

    async def check_inherited_sources(self, parent: str) -> None:
        if not CALLER.get().may_read_anything:
            source_policy.check_inherited(await self._submissions.get(parent), self._settings)

    async def _require_role(self, minimum: Role.ValueType, credentials: Credentials) -> Recheck | None:
        caller = await self._authenticator.identify(credentials)
        if caller.role < minimum:
            needed, actual = enum_value_label(Role.DESCRIPTOR, minimum), enum_value_label(Role.DESCRIPTOR, caller.role)
            raise Forbidden(f"this takes the role {needed}, and {caller.user}'s token has {actual}")
        CALLER.set(caller)
        return functools.partial(self._authenticator.identify, credentials) if caller.user else None

    async def _owner(self, name: str) -> str:
        if JobName.is_full(name):
            return (await self._peers.trainer.GetJob(GetJobRequest(name=name, brief=True))).developer_uid
        if EvaluationName.is_full(name):
            return await self._evaluation_owner(name)
        if PanelName.is_full(name):
            panel = await self._peers.trainer.GetPanel(GetPanelRequest(name=name))
            return await self._owner(JobName(panel.base.job_id))
        return (await self._submissions.get(name)).submission.developer_uid


def _rule(method: MethodDescriptor) -> Access:
    return method.GetOptions().Extensions[access]


def _parent_of(request: Message) -> str:
    """The submission whose sources a request reuses, if any."""
    match request:
        case ResubmitSubmissionRequest():
            return request.name
        case RenderPromptRequest():
            return request.submission
    return ""

"""The channel to a gateway, which is either remote or the embedded mesh's."""

import getpass
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import grpc

from greenroom.client import embedded
from greenroom.client.models import Model, resolve
from greenroom.client.target import target_of
from greenroom.core import home
from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.errors import Unavailable
from greenroom.core.progress import Report
from greenroom.core.settings import Settings, load_settings
from greenroom.rpc.credentials import HOME_KEY, HUB_TOKEN_KEY, Metadata, bearer_metadata, with_metadata
from greenroom.rpc.policy import channel_options
from greenroom.rpc.status import translating_rpc_errors
from greenroom.v1.gateway_pb2 import DESCRIPTOR
from greenroom.v1.gateway_pb2_grpc import GatewayServiceStub

RECONNECT = RetryPolicy(first_delay=0.25, max_delay=0.25, max_seconds=15)

Watch = Callable[[Any], Iterator[Any]]


class Connection:
    """Connects to the gateway at `address`, or at the settings'. With neither, it starts the embedded mesh."""

    def __init__(self, address: str | None, token: str, settings: Settings | None) -> None:
        self.settings, self._token = settings or load_settings(), token
        self.is_remote = bool(address := address or self.settings.address)
        self._open(address or embedded.start(self.settings))

    @property
    def stub(self) -> GatewayServiceStub:
        return self._stub

    def close(self) -> None:
        self._channel.close()

    def hub_token(self) -> Metadata:
        """The metadata that gives the embedded mesh the user's Hugging Face token. A remote mesh uses its own."""
        if self.is_remote:
            return ()
        from huggingface_hub import get_token

        return ((HUB_TOKEN_KEY, token),) if (token := get_token()) else ()

    def model_source(self, model: Model, request: Any, report: Report) -> str:
        """Returns a name that the mesh can open. For a remote mesh, a folder is uploaded and listed in `request`."""
        name = resolve(model)
        if self.is_remote and os.path.isdir(name):  # noqa: PTH112  Path.is_dir raises for a name that is too long
            from greenroom.client.upload import upload

            request.uploads[name] = upload(Path(name), self.stub, self.settings, report)
        return name

    def follow(self, watch: Watch, request: Any, name: str) -> Iterator[Any]:
        """Yields the updates of a Watch method. If the stream breaks, it resumes after the last log line received."""
        updates = watch(request)
        while True:
            try:
                with translating_rpc_errors():
                    for update in updates:
                        request.after_event += len(update.events)
                        yield update
                return
            except Unavailable:
                updates = self._resume(watch, request, name)

    def _resume(self, watch: Watch, request: Any, name: str) -> Iterator[Any]:
        def attempt() -> Iterator[Any]:
            if not self.is_remote and (address := embedded.find(self.settings)) and address != self._address:
                self.close()  # the embedded mesh has restarted on another port
                self._open(address)
            with translating_rpc_errors():
                updates = watch(request)
                first = [*itertools.islice(updates, 1)]  # a stream fails only when it is read
            return itertools.chain(first, updates)

        try:
            return RECONNECT.call(attempt)
        except Unavailable:
            raise Unavailable(
                f"Greenroom has stopped; {name} continues when it is started again (`greenroom up`)"
            ) from None

    def _open(self, address: str) -> None:
        self._address = address
        host, tls, token = target_of(address, self.settings, self._token, is_embedded=not self.is_remote)
        options = channel_options(DESCRIPTOR.services_by_name["GatewayService"])
        self._channel = grpc.secure_channel(host, tls, options) if tls else grpc.insecure_channel(host, options)
        home_key = () if self.is_remote else ((HOME_KEY, home.key(self.settings.home)),)
        self._stub = GatewayServiceStub(with_metadata(self._channel, (*bearer_metadata(token), *home_key)))


def user_name() -> str:
    """The local account's name, which a mesh without tokens records as the developer."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""

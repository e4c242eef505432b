"""The channel to a gateway, and what depends on whether that is the embedded one."""

import time
from collections.abc import Callable, Iterator
from typing import Any, Self

import grpc

from greenroom.client import embedded, models
from greenroom.client.target import target_of
from greenroom.core import home
from greenroom.core.errors import Unavailable
from greenroom.core.settings import Settings, load_settings
from greenroom.rpc.credentials import HOME_KEY, showing, with_metadata
from greenroom.rpc.policy import HUB_TOKEN_KEY, channel_options
from greenroom.rpc.status import translated
from greenroom.v1.gateway_pb2 import DESCRIPTOR
from greenroom.v1.gateway_pb2_grpc import GatewayServiceStub

RECONNECT_SECONDS = 15


class Connection:
    def __init__(self, address: str | None = None, *, token: str = "", settings: Settings | None = None) -> None:
        self._settings, self._token = settings or load_settings(), token
        self._remote = address or self._settings.address
        self._connect(self._remote or embedded.start(self._settings))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def _connect(self, address: str) -> None:
        self._address = address
        address, tls, token = target_of(address, self._settings, self._token, is_embedded=not self._remote)
        options = channel_options(DESCRIPTOR.services_by_name["GatewayService"])
        self._channel = grpc.secure_channel(address, tls, options) if tls else grpc.insecure_channel(address, options)
        proof = () if self._remote else ((HOME_KEY, home.key(self._settings.home)),)
        self.stub = GatewayServiceStub(with_metadata(self._channel, (*showing(token), *proof)))

    def _credentials(self) -> tuple[tuple[str, str], ...]:
        """The user's Hub token, for the embedded mesh only. A remote one uses its own."""
        return () if self._remote or not (token := models.hub_token()) else ((HUB_TOKEN_KEY, token),)

    def _follow(self, watch: Callable[[Any], Iterator[Any]], request: Any, name: str) -> Iterator[Any]:
        """The updates of a Watch method. After a break it asks for the log from the last line that it has."""
        lost_at = None
        while True:
            try:
                with translated():
                    for update in watch(request):
                        request.after_event, lost_at = request.after_event + len(update.events), None
                        yield update
                return
            except Unavailable:
                if time.monotonic() - (lost_at := lost_at or time.monotonic()) > RECONNECT_SECONDS:
                    raise Unavailable(f"the mesh is gone; {name} goes on when it is back (`greenroom up`)") from None
            time.sleep(0.25)
            if not self._remote and (address := embedded.find(self._settings)) and address != self._address:
                self.close()
                self._connect(address)

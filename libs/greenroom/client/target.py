"""Parsing a gateway's address, and choosing the TLS credentials and the token to use with it."""

from typing import NamedTuple

import grpc

from greenroom.core.errors import BadInput, Fault
from greenroom.core.settings import Settings
from greenroom.rpc.credentials import host_of, is_loopback


class Target(NamedTuple):
    address: str
    tls: grpc.ChannelCredentials | None
    token: str


def target_of(address: str, settings: Settings, token: str, is_embedded: bool) -> Target:
    """`https://host[:port]` uses TLS, and `host:port` does not. The admin token is sent only to the embedded mesh."""
    token = token or settings.token or (settings.admin_token if is_embedded else "")
    if address.startswith("https://"):
        try:
            authorities = settings.tls_ca.expanduser().read_bytes() if settings.tls_ca else None
        except OSError as error:
            raise BadInput.of(Fault("setting tls_ca", f"cannot read {settings.tls_ca}: {error.strerror}")) from None
        return Target(address.removeprefix("https://").rstrip("/"), grpc.ssl_channel_credentials(authorities), token)
    address = address.removeprefix("http://").rstrip("/")
    is_local = is_embedded or all(is_loopback(host_of(each)) for each in address.split(","))
    if token and not (is_local or settings.plaintext or settings.insecure):
        advice = f"use https://{address}, or set GREENROOM_PLAINTEXT=true on a network you trust"
        raise BadInput.of(Fault("setting address", f"your token would travel unencrypted; {advice}"))
    return Target(address, None, token)

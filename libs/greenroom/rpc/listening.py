"""The addresses that a server listens on and advertises, and the check that it is safe to do so."""

import socket

from greenroom.core.errors import BadInput, Fault, raise_faults
from greenroom.core.settings import Settings
from greenroom.rpc.credentials import is_loopback

EVERYWHERE = ("0.0.0.0", "::")


def endpoint(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def advertised_address(settings: Settings, port: int) -> str:
    """The address at which others reach this server. In a cluster it is an IP address, as gRPC's balancing needs."""
    host = settings.advertise_host or settings.host
    if not (settings.database or settings.runtime == "kubernetes"):
        return endpoint(host, port)
    name = socket.gethostname() if host in EVERYWHERE else host
    try:
        found = socket.getaddrinfo(name, port, socket.AF_INET6 if ":" in name + settings.host else socket.AF_INET)
    except OSError as error:
        raise BadInput.of(Fault("setting advertise_host", f"{name} has no address ({error})")) from None
    return endpoint(str(found[0][4][0]), port)


def bound_addresses(host: str, port: int) -> list[tuple[str, int]]:
    """The addresses that a server has when it listens on `host`. A name such as localhost has several."""
    return [(str(found[4][0]), port) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]


def is_private(settings: Settings, has_tokens: bool) -> bool:
    """Whether only the account that runs the server may call it."""
    return not (has_tokens or settings.insecure)


def check_exposure(settings: Settings, has_tokens: bool, token_setting: str, is_front: bool) -> None:
    """Refuses to listen beyond loopback without a token, or for the gateway, without TLS."""
    faults = []
    if bool(settings.tls_certificate) != bool(settings.tls_key):
        faults.append(Fault("setting tls_certificate", "it and tls_key go together"))
    for name in ("tls_certificate", "tls_key") if is_front else ():
        if (path := getattr(settings, name)) and not path.is_file():
            faults.append(Fault(f"setting {name}", f"{path} is not a file"))
    if not (settings.insecure or is_loopback(settings.host)):
        problem = f"{settings.host} is open to other machines"
        if not has_tokens:
            advice = f"set GREENROOM_{token_setting.upper()}, or GREENROOM_INSECURE=true on a network you trust"
            faults.append(Fault("setting host", f"{problem}, and no token is asked for; {advice}"))
        if is_front and not (settings.tls_certificate or settings.plaintext):
            advice = "set GREENROOM_TLS_CERTIFICATE and GREENROOM_TLS_KEY, or GREENROOM_PLAINTEXT=true behind a proxy"
            faults.append(Fault("setting host", f"{problem}, and there is no TLS; {advice}"))
    raise_faults(faults)

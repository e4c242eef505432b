"""Outside endpoints: how one is named, and which of them the operator allows."""

import os
import re
from typing import NamedTuple

from greenroom.core.errors import BadInput, Fault, Forbidden, WrongState
from greenroom.core.settings import Settings, listed

HUB = "https://huggingface.co/"
# Narrower than a URL, so that no two parsers can disagree on the host, and no password or key can be in one.
NAME = re.compile(
    r"(?P<origin>(?P<scheme>https?)://(?P<host>[a-z0-9._-]+|\[[0-9a-f:]+\])(:(?P<port>\d{1,5}))?)"
    r"(?P<path>(/[\w~-][\w.~-]*)*)/?(#(?P<model>[^\0-\x1f]*))?",
    re.ASCII | re.IGNORECASE,
)


class ExternalEndpoint(NamedTuple):
    origin: str  # with its port
    host: str
    url: str
    model: str

    def __str__(self) -> str:
        return f"{self.url}#{self.model}" if self.model else self.url


def is_endpoint(name: str) -> bool:
    return name.lower().startswith(("http://", "https://")) and not name.startswith(HUB)


def parse(name: str, key: str = "model") -> ExternalEndpoint:
    if not (found := NAME.fullmatch(name)) or int(found["port"] or 0) > 65535:
        raise BadInput.of(Fault(key, "an endpoint is such as https://host/v1#model, with no user, key or query in it"))
    scheme, host = found["scheme"].lower(), found["host"].lower()
    origin = f"{scheme}://{host}:{int(found['port'] or (443 if scheme == 'https' else 80))}"
    path = re.sub(r"(/chat)?/completions$", "", found["path"]) or "/v1"
    return ExternalEndpoint(origin, host, found["origin"].lower() + path, found["model"] or "")


def allowed(name: str, settings: Settings) -> ExternalEndpoint:
    outside = parse(name)
    if outside.origin not in (_origin(each, "allowed_endpoints") for each in listed(settings.allowed_endpoints)):
        raise Forbidden(f"{outside.origin} may not be called; the operator can add it to GREENROOM_ALLOWED_ENDPOINTS")
    return outside


def headers(outside: ExternalEndpoint, settings: Settings) -> dict[str, str]:
    """With the key that the operator has set for its origin, if any."""
    for origin, variable in settings.endpoint_keys.items():
        if _origin(origin, "endpoint_keys") == outside.origin:
            return key_header(variable, outside.origin)
    return {}


def key_header(variable: str, whose: str) -> dict[str, str]:
    if not (key := os.getenv(variable, "").strip()):
        raise WrongState(f"{whose} needs its key in {variable}")
    return {"authorization": f"Bearer {key}"}


def _origin(written: str, setting: str) -> str:
    return parse(written if "://" in written else f"https://{written}", f"setting {setting}").origin

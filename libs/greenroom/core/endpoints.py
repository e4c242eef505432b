"""External OpenAI-compatible endpoints: parsing their names, and the operator's allowlist and keys."""

import os
import re
from typing import NamedTuple

from greenroom.core.errors import BadInput, Fault, Forbidden, WrongState
from greenroom.core.settings import Settings, split_commas

HUB = "https://huggingface.co/"
# Narrower than a URL, so that no two parsers can disagree on the host, and no password or key can be in one.
NAME = re.compile(
    r"(?P<origin>(?P<scheme>https?)://(?P<host>[a-z0-9._-]+|\[[0-9a-f:]+\])(:(?P<port>\d{1,5}))?)"
    r"(?P<path>(/[\w~-][\w.~-]*)*)/?(#(?P<model>[^\0-\x1f]*))?",
    re.ASCII | re.IGNORECASE,
)


class ExternalEndpoint(NamedTuple):
    """A parsed name such as `https://api.example.com/v1#model`."""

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
    """Parses an endpoint's name, and raises Forbidden unless its origin is in `allowed_endpoints`."""
    endpoint = parse(name)
    if endpoint.origin not in (_origin(each, "allowed_endpoints") for each in split_commas(settings.allowed_endpoints)):
        raise Forbidden(f"{endpoint.origin} may not be called; the operator can add it to GREENROOM_ALLOWED_ENDPOINTS")
    return endpoint


def headers(endpoint: ExternalEndpoint, settings: Settings) -> dict[str, str]:
    """The Authorization header with the key that the operator has set for the endpoint's origin, if any."""
    for origin, variable in settings.endpoint_keys.items():
        if _origin(origin, "endpoint_keys") == endpoint.origin:
            return key_header(variable, endpoint.origin)
    return {}


def key_header(variable: str, needed_by: str) -> dict[str, str]:
    if not (key := os.getenv(variable, "").strip()):
        raise WrongState(f"{needed_by} needs its key in {variable}")
    return {"authorization": f"Bearer {key}"}


def _origin(written: str, setting: str) -> str:
    return parse(written if "://" in written else f"https://{written}", f"setting {setting}").origin

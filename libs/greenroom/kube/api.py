"""A small client for the Kubernetes API, on plain dictionaries. Its errors quote the cluster's own message.

`kubernetes.dynamic` would replace only the building of a path, and add discovery calls that have no timeout.
"""

import asyncio
import contextlib
import json
import os
from typing import Any, NamedTuple

import urllib3
from kubernetes import client, config

from greenroom.core.errors import NotFound, Unavailable, WrongState
from greenroom.core.settings import Settings

Manifest = dict[str, Any]
FIELD_MANAGER = "greenroom"
TIMEOUT_SECONDS = 30
APPLY, MERGE = "application/apply-patch+yaml", "application/merge-patch+json"


class Kind(NamedTuple):
    version: str
    plural: str


POD = Kind("v1", "pods")
JOB = Kind("batch/v1", "jobs")
INFERENCE_SERVICE = Kind("serving.kserve.io/v1beta1", "inferenceservices")


class KubernetesApi:
    """Authenticates with the pod's service account in a cluster, and with the kubeconfig elsewhere."""

    def __init__(self, settings: Settings) -> None:
        self._namespace, configuration = settings.kubernetes.namespace, client.Configuration()
        try:
            if os.getenv("KUBERNETES_SERVICE_HOST") and not os.getenv("KUBECONFIG"):
                config.load_incluster_config(configuration)
            else:
                config.load_kube_config(client_configuration=configuration)
        except config.ConfigException as error:
            raise WrongState(f"the runtime is kubernetes, and no cluster is configured: {error}") from None
        self._client = client.ApiClient(configuration)

    async def apply(self, kind: Kind, manifest: Manifest) -> Manifest:
        """Server-side apply: repeating it changes nothing, and it reverts what others have changed."""
        query = {"fieldManager": FIELD_MANAGER, "fieldValidation": "Strict", "force": "true"}
        try:
            return await self._call("PATCH", kind, manifest["metadata"]["name"], query, manifest, APPLY)
        except NotFound as error:
            raise WrongState(f"{error}; are the namespace {self._namespace} and KServe there?") from None

    async def merge_patch(self, kind: Kind, name: str, fields: Manifest) -> None:
        """Changes some fields of an object. A value of None removes its field."""
        await self._call("PATCH", kind, name, {"fieldValidation": "Strict"}, fields, MERGE)

    async def get(self, kind: Kind, name: str) -> Manifest | None:
        with contextlib.suppress(NotFound):
            return await self._call("GET", kind, name, {})
        return None

    async def list(self, kind: Kind, labels: dict[str, str]) -> list[Manifest]:
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        return [*(await self._call("GET", kind, "", {"labelSelector": selector}))["items"]]

    async def delete(self, kind: Kind, name: str) -> None:
        with contextlib.suppress(NotFound):
            await self._call("DELETE", kind, name, {"propagationPolicy": "Background"})

    async def _call(
        self, method: str, kind: Kind, name: str, query: dict[str, str], body: Any = None, content_type: str = ""
    ) -> Manifest:
        root = "apis" if "/" in kind.version else "api"
        path = f"/{root}/{kind.version}/namespaces/{self._namespace}/{kind.plural}/{name}".rstrip("/")
        headers = {"Accept": "application/json"} | ({"Content-Type": content_type} if content_type else {})

        def call() -> tuple[int, bytes]:
            request = self._client.param_serialize(
                method, path, None, [*query.items()], headers, body, auth_settings=["BearerToken"]
            )
            response = self._client.call_api(*request, _request_timeout=TIMEOUT_SECONDS)
            return response.status, response.read()

        try:
            status, content = await asyncio.to_thread(call)
        except (urllib3.exceptions.HTTPError, client.ApiException) as error:
            raise Unavailable(f"the cluster cannot be reached: {error}") from None
        if status < 300:
            return dict(json.loads(content))
        reason = json.loads(content).get("message") if content.startswith(b"{") else content.decode(errors="replace")
        error_classes = {404: NotFound, 409: Unavailable, 429: Unavailable}
        error_class = error_classes.get(status, Unavailable if status >= 500 else WrongState)
        raise error_class(f"the cluster answered {status}: {str(reason).strip()}")

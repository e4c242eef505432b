"""Runs predictors as KServe InferenceServices. All state is in the database and the cluster, so any replica can act."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Collection
from typing import Any
from urllib.parse import urlsplit

from kubernetes.utils import parse_quantity

from greenroom.core.aio.loops import for_each
from greenroom.core.errors import WrongState
from greenroom.core.names import DeploymentName
from greenroom.deployer.holds import DesiredDeployment, Holds
from greenroom.deployer.templater import inference_service, object_name
from greenroom.kube import pods
from greenroom.kube.api import INFERENCE_SERVICE, POD, KubernetesApi, Manifest
from greenroom.rpc.listening import endpoint
from greenroom.rpc.server import Host
from greenroom.v1.deployer_pb2 import Deployment, Template

log = logging.getLogger(__name__)
POLL_SECONDS = 1.0
STALE_SECONDS = 60  # after this long, a failure in the status cannot be that of an earlier generation
FAILED_TRANSITIONS = ("BlockedByFailedLoad", "InvalidSpec")


class KServe:
    def __init__(self, host: Host, holds: Holds) -> None:
        pods.check(host.settings)
        self._settings, self._holds, self._api = host.settings, holds, KubernetesApi(host.settings)
        self._peers, self._locks = host.peers, host.locks("deployer")

    async def reconcile(self, ids: Collection[str] | None = None) -> None:
        async with self._locks["cluster"]:  # otherwise a replica could apply what another has just released
            found = await self._holds.desired(ids)
            desired = {object_name(key): each for key, each in found.items() if not each.template.endpoint}
            live = await self._live(ids)
            await for_each(
                dict.fromkeys([*live, *desired]),
                lambda name: self._reconcile_one(name, desired.get(name), live.get(name)),
            )

    async def until_ready(self, template: Template) -> AsyncIterator[Deployment]:
        name, deadline = object_name(template.deployment_id), time.monotonic() + self._settings.kubernetes.start_seconds
        previous, start = None, time.monotonic()
        while True:
            if not (live := await self._api.get(INFERENCE_SERVICE, name)):
                await self._holds.running_template(template.deployment_id)
                await self.reconcile([template.deployment_id])
            deployment = await self._to_deployment(template, live or {}, waited=time.monotonic() - start)
            if deployment.state != Deployment.STATE_READY:
                await self._holds.running_template(template.deployment_id)
                service_pods = await self._api.list(POD, {"serving.kserve.io/inferenceservice": name})
                reasons = filter(None, [deployment.reason, pods.not_running_reason(service_pods)])
                reason = "; ".join(reasons) or "KServe has not reported yet"
                if deployment.state == Deployment.STATE_FAILED:
                    raise WrongState(f"the InferenceService {name} has failed: {reason}")
                if time.monotonic() > deadline:
                    raise WrongState(f"the InferenceService {name} was not ready in time: {reason}")
                deployment.reason = f"waiting for the InferenceService {name}: {reason}"
            if deployment != previous:
                yield (previous := deployment)
            if deployment.state == Deployment.STATE_READY:
                return
            await asyncio.sleep(POLL_SECONDS)

    async def describe(self) -> dict[str, Deployment]:
        live, desired = await self._live(None), await self._holds.desired()
        return {
            key: await self._to_deployment(template, live.get(object_name(key), {}))
            for key, (template, holders) in desired.items()
            if holders
        }

    async def _live(self, ids: Collection[str] | None) -> dict[str, Manifest]:
        """The InferenceServices that exist in the cluster, by name."""
        if ids is None:
            found = await self._api.list(INFERENCE_SERVICE, pods.labels(self._settings, "predictor"))
        else:
            found = [service for key in ids if (service := await self._api.get(INFERENCE_SERVICE, object_name(key)))]
        return {service["metadata"]["name"]: service for service in found}

    async def _reconcile_one(self, name: str, desired: DesiredDeployment | None, live: Manifest | None) -> None:
        if not desired:
            log.info("deleting the InferenceService %s, which nothing holds", name)
            await self._api.delete(INFERENCE_SERVICE, name)
        elif not contains(live, manifest := inference_service(desired.template, bool(desired.holders), self._settings)):
            await self._api.apply(INFERENCE_SERVICE, manifest)

    async def _to_deployment(self, template: Template, live: Manifest, waited: float = math.inf) -> Deployment:
        deployment = Deployment(name=DeploymentName(template.deployment_id), template=template)
        deployment.state, cluster = Deployment.STATE_STARTING, self._settings.kubernetes
        if not (status := live.get("status")):
            return deployment
        name, model = live["metadata"]["name"], status.get("modelStatus", {})
        ready: Manifest = next((each for each in status.get("conditions", []) if each["type"] == "Ready"), {})
        url = urlsplit(status.get("address", {}).get("url", ""))
        address = endpoint(url.hostname or f"{name}-predictor.{cluster.namespace}", url.port or 80)
        # In raw mode KServe reports its Deployment's generation, which may never match. A health check counts too.
        is_current = status.get("observedGeneration") == live["metadata"]["generation"]
        if ready.get("status") == "True" and (is_current or await self._peers.is_serving(address)):
            deployment.state, deployment.address = Deployment.STATE_READY, address
            deployment.device, deployment.machine = "cuda:0" if cluster.gpu else "cpu", name
        elif model.get("transitionStatus") in FAILED_TRANSITIONS:
            if is_current or waited > STALE_SECONDS:
                deployment.state = Deployment.STATE_FAILED
            deployment.reason = pods.describe_status(model.get("lastFailureInfo", {})) or model["transitionStatus"]
        else:
            deployment.reason = pods.describe_status(ready)
        return deployment


def contains(live: Any, desired: Any) -> bool:
    """Whether a live object has every desired field. It may have more, since the cluster adds defaults."""
    if isinstance(desired, dict):
        return isinstance(live, dict) and all(
            (_has_quantities if key in ("requests", "limits") else contains)(live.get(key), value)
            for key, value in desired.items()
        )
    if isinstance(desired, list):
        return isinstance(live, list) and len(live) == len(desired) and all(map(contains, live, desired))
    return bool(live == desired)


def _has_quantities(live: dict[str, str] | None, desired: dict[str, str]) -> bool:
    """Compares by value, since KServe's webhook rewrites quantities: 32768Mi becomes 32Gi."""
    return all(parse_quantity((live or {}).get(name, 0)) == parse_quantity(amount) for name, amount in desired.items())

"""From an artifact to its template, and from that to an InferenceService. Nothing here does input or output."""

import json
from typing import Any

from greenroom.core.names import dns_label
from greenroom.core.settings import GIB, Settings
from greenroom.kube import pods
from greenroom.stores.artifacts import artifact_prefix
from greenroom.v1.deployer_pb2 import RenderTemplateRequest, Template

PORT = 8080
STOP = "serving.kserve.io/stop"
PROBE_SECONDS = 10
FRONT_BYTES = 4 * GIB  # of our predictor in front of vLLM: a tokenizer, and a small reward model
HEADROOM = 1.5  # of a pod on a CPU, over preflight's estimate


def template(request: RenderTemplateRequest, settings: Settings) -> Template:
    return Template(
        deployment_id=dns_label(request.holder, request.artifact_digest + request.engine + request.endpoint),
        artifact_digest=request.artifact_digest,
        runtime="endpoint" if request.endpoint else settings.runtime,
        memory_bytes=request.memory_bytes,
        engine=request.engine,
        endpoint=request.endpoint,
    )


def object_name(deployment_id: str) -> str:
    """KServe makes one DNS label of it, "-transformer" and the namespace. An id ends in its hash."""
    return f"{deployment_id[:-9][:20].rstrip('-')}{deployment_id[-9:]}"


def inference_service(own: Template, is_running: bool, settings: Settings) -> dict[str, Any]:
    """vLLM is KServe's own, with our predictor as its transformer: prompts and rewards stay exactly ours."""
    name, cluster = object_name(own.deployment_id), settings.kubernetes
    scale = {"minReplicas": cluster.replicas if is_running else 0, "maxReplicas": cluster.replicas}
    scale_and_labels = scale | {"labels": pods.labels(settings, "predictor")}
    resources = pods.resources(settings, int(own.memory_bytes * HEADROOM), devices=1)
    if own.engine == "vllm" and "vllm" not in settings.engines:
        front = _ours(own, settings, f"http://{name}-predictor.{cluster.namespace}/openai")
        front["resources"] = pods.resources(settings, FRONT_BYTES, devices=0)
        vllm = {"model": _vllm(own, resources, settings), "securityContext": pods.UNPRIVILEGED}
        spec = {
            "predictor": scale_and_labels | pods.placement(settings) | vllm,
            "transformer": scale_and_labels | pods.pod(settings, front),
        }
    else:
        spec = {"predictor": scale_and_labels | pods.pod(settings, _ours(own, settings) | {"resources": resources})}
    return {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": {
            "name": name,
            "labels": pods.labels(settings, "predictor") | {"networking.kserve.io/visibility": "cluster-local"},
            "annotations": {"serving.kserve.io/deploymentMode": "RawDeployment", STOP: str(not is_running).lower()},
        },
        "spec": spec,
    }


def _ours(own: Template, settings: Settings, engine_url: str = "") -> dict[str, Any]:
    job = {"name": f"deployments/{own.deployment_id}", "artifact": own.artifact_digest, "memory": own.memory_bytes}
    job |= {"engine": own.engine, "engine_url": engine_url}
    variables = {pods.PREDICTOR_VARIABLE: json.dumps(job), "GREENROOM_GRPC_PORT": str(PORT)}
    made = pods.container(
        settings, "kserve-container", "greenroom.predictor.pod", variables, devices=int(not engine_url)
    )
    made["ports"] = [{"name": "grpc", "containerPort": PORT, "protocol": "TCP"}]
    return made | _probes({"grpc": {"port": PORT}}, settings)


def _vllm(own: Template, resources: dict[str, Any], settings: Settings) -> dict[str, Any]:
    return {
        "modelFormat": {"name": "huggingface"},
        # Without the last slash, it would be a prefix of other keys too.
        "storageUri": f"{settings.store.rstrip('/')}/{artifact_prefix(own.artifact_digest)}/",
        "args": ["--backend=vllm", "--disable_log_requests"],  # or every prompt goes to the pod's log
        "resources": resources,
    } | _probes({"httpGet": {"path": "/openai/v1/models", "port": PORT}}, settings)


def _probes(check: dict[str, Any], settings: Settings) -> dict[str, Any]:
    probe = check | {"periodSeconds": PROBE_SECONDS, "timeoutSeconds": 5}
    return {
        "startupProbe": probe | {"failureThreshold": int(settings.kubernetes.start_seconds // PROBE_SECONDS) + 1},
        "readinessProbe": probe,
        "livenessProbe": probe | {"failureThreshold": 6},
    }

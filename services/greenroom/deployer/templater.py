"""Pure functions that render an artifact's deployment template, and a template's InferenceService manifest."""

import json
from typing import Any

from greenroom.core.names import DeploymentName, dns_label
from greenroom.core.settings import Settings
from greenroom.core.units import GIB
from greenroom.kube import pods
from greenroom.stores.artifacts import artifact_prefix
from greenroom.v1.deployer_pb2 import RenderTemplateRequest, Template

PORT = 8080
STOP_ANNOTATION = "serving.kserve.io/stop"
PROBE_SECONDS = 10
TRANSFORMER_BYTES = 4 * GIB  # for our predictor in front of vLLM, which holds a tokenizer and a small reward model
HEADROOM = 1.5  # a CPU pod's memory limit, as a multiple of preflight's estimate


def render_template(request: RenderTemplateRequest, settings: Settings) -> Template:
    return Template(
        deployment_id=dns_label(request.holder, request.artifact_digest + request.engine + request.endpoint),
        artifact_digest=request.artifact_digest,
        runtime="endpoint" if request.endpoint else settings.runtime,
        memory_bytes=request.memory_bytes,
        engine=request.engine,
        endpoint=request.endpoint,
    )


def object_name(deployment_id: str) -> str:
    """Shortens an id, keeping its hash: KServe joins the name, "-transformer" and the namespace into one DNS label."""
    return f"{deployment_id[:-9][:20].rstrip('-')}{deployment_id[-9:]}"


def inference_service(template: Template, is_running: bool, settings: Settings) -> dict[str, Any]:
    """For vLLM, KServe's own server is used, with our predictor as its transformer to make prompts and rewards."""
    name, cluster = object_name(template.deployment_id), settings.kubernetes
    scale = {"minReplicas": cluster.replicas if is_running else 0, "maxReplicas": cluster.replicas}
    scale_and_labels = scale | {"labels": pods.labels(settings, "predictor")}
    resources = pods.resources(settings, int(template.memory_bytes * HEADROOM), devices=1)
    if template.engine == "vllm" and "vllm" not in settings.engines:
        transformer = _predictor_container(template, settings, f"http://{name}-predictor.{cluster.namespace}/openai")
        transformer["resources"] = pods.resources(settings, TRANSFORMER_BYTES, devices=0)
        vllm = {"model": _vllm_model(template, resources, settings), "securityContext": pods.UNPRIVILEGED}
        spec = {
            "predictor": scale_and_labels | pods.placement(settings) | vllm,
            "transformer": scale_and_labels | pods.pod(settings, transformer),
        }
    else:
        spec = {
            "predictor": scale_and_labels
            | pods.pod(settings, _predictor_container(template, settings) | {"resources": resources})
        }
    return {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": {
            "name": name,
            "labels": pods.labels(settings, "predictor") | {"networking.kserve.io/visibility": "cluster-local"},
            "annotations": {
                "serving.kserve.io/deploymentMode": "RawDeployment",
                STOP_ANNOTATION: str(not is_running).lower(),
            },
        },
        "spec": spec,
    }


def _predictor_container(template: Template, settings: Settings, engine_url: str = "") -> dict[str, Any]:
    payload: dict[str, Any] = {"name": DeploymentName(template.deployment_id), "artifact": template.artifact_digest}
    payload |= {"memory": template.memory_bytes, "engine": template.engine, "engine_url": engine_url}
    variables = {pods.PREDICTOR_VARIABLE: json.dumps(payload), "GREENROOM_GRPC_PORT": str(PORT)}
    container = pods.container(
        settings, "kserve-container", "greenroom.predictor.pod", variables, devices=int(not engine_url)
    )
    container["ports"] = [{"name": "grpc", "containerPort": PORT, "protocol": "TCP"}]
    return container | _probes({"grpc": {"port": PORT}}, settings)


def _vllm_model(template: Template, resources: dict[str, Any], settings: Settings) -> dict[str, Any]:
    return {
        "modelFormat": {"name": "huggingface"},
        # Without the trailing slash, the prefix would match other keys too.
        "storageUri": f"{settings.store.rstrip('/')}/{artifact_prefix(template.artifact_digest)}/",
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

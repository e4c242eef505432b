"""The parts of a pod spec that predictors and Jobs share, and reading from a pod's status why it is not running."""

import math
import os
from collections.abc import Iterable
from typing import Any

from greenroom.core.errors import Fault, raise_faults
from greenroom.core.settings import Settings, as_variables
from greenroom.core.units import MIB

MESH_LABEL, ROLE_LABEL = "greenroom.dev/mesh", "greenroom.dev/role"
HOME = "/var/lib/greenroom"
MOUNTS = {"home": HOME, "tmp": "/tmp", "shm": "/dev/shm"}
USER = 10001
UNPRIVILEGED = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
CHANNEL_VARIABLE, PREDICTOR_VARIABLE = "GREENROOM_TETHER", "GREENROOM_PREDICTOR"  # tell a pod what to run
# The settings that a pod needs. Secrets are not among them: a pod gets those by reference to the Secret.
PASSED_SETTINGS = {
    *("store", "s3_endpoint", "s3_region", "s3_part_bytes", "shard_bytes", "cache_bytes", "scorer_address"),
    *("max_input_tokens", "max_output_tokens", "max_best_of", "max_waiting", "kv_cache_bytes", "engines"),
    *("max_attempts", "backoff_seconds", "metrics_port", "insecure"),
}
PASSED_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_PROTOCOL", "HF_ENDPOINT")
SECRET_KEYS = ("GREENROOM_SERVICE_TOKEN", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


def check(settings: Settings) -> None:
    """Raises BadInput if the settings lack something that running pods needs."""
    needs = {
        "kubernetes": (settings.kubernetes.image, "must name the image of predictors and Jobs"),
        "store": (settings.store.startswith("s3://"), "must be in S3, where pods can read it"),
        "service_token": (
            settings.service_token or settings.insecure,
            "is needed, since pods are called over the network",
        ),
    }
    raise_faults([Fault(f"setting {name}", problem) for name, (is_met, problem) in needs.items() if not is_met])


def labels(settings: Settings, role: str) -> dict[str, str]:
    return {MESH_LABEL: settings.kubernetes.mesh, ROLE_LABEL: role}


def resources(settings: Settings, memory_bytes: int, devices: int) -> dict[str, Any]:
    """A container's resources. `memory_bytes` is device memory, so with a GPU the settings give the host memory."""
    cluster = settings.kubernetes
    gpus = {cluster.gpu: str(devices)} if cluster.gpu and devices else {}
    memory = cluster.host_bytes * devices if gpus else memory_bytes
    limits = {"memory": f"{math.ceil(memory / MIB)}Mi"} | gpus
    limits["cpu"] = f"{cluster.cpus:g}"  # KServe's default limit of 1 would be below a larger request
    return {"requests": limits, "limits": limits}


def container(
    settings: Settings, name: str, module: str, variables: dict[str, str], devices: int, secret_keys: Iterable[str] = ()
) -> dict[str, Any]:
    cluster = settings.kubernetes
    values = as_variables(settings.model_dump(mode="json", include=PASSED_SETTINGS, exclude_none=True))
    values |= {key: os.environ[key] for key in PASSED_VARIABLES if key in os.environ}
    values |= {"GREENROOM_HOME": HOME, "GREENROOM_HOST": "0.0.0.0", "GREENROOM_THREADS": str(math.ceil(cluster.cpus))}
    values["GREENROOM_DEVICES"] = "cuda" if cluster.gpu and devices else "cpu"  # `auto` would leave its GPU idle
    from_secret = [
        {"name": key, "valueFrom": {"secretKeyRef": {"name": cluster.secret, "key": key, "optional": True}}}
        for key in (*SECRET_KEYS, *secret_keys)
    ]
    return {
        "name": name,
        "image": cluster.image,
        "command": ["python", "-m", module],
        # Escaped, or the kubelet would expand $(NAME).
        "env": [{"name": k, "value": v.replace("$", "$$")} for k, v in (values | variables).items() if v] + from_secret,
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in MOUNTS.items()],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }


def placement(settings: Settings) -> dict[str, Any]:
    cluster = settings.kubernetes
    spec = {
        "serviceAccountName": cluster.service_account,
        "imagePullSecrets": [{"name": name} for name in cluster.image_pull_secrets],
        "nodeSelector": cluster.node_selector,
        "tolerations": cluster.tolerations,
    }
    return {key: value for key, value in spec.items() if value} | {"automountServiceAccountToken": False}


def pod(settings: Settings, container: dict[str, Any]) -> dict[str, Any]:
    """The spec of a pod that has one Greenroom container."""
    return placement(settings) | {
        "containers": [container],
        "enableServiceLinks": False,  # or a Service named greenroom would set GREENROOM_PORT and the like
        "volumes": [{"name": name, "emptyDir": {"medium": "Memory"} if name == "shm" else {}} for name in MOUNTS],
        "securityContext": UNPRIVILEGED | {"runAsUser": USER, "fsGroup": USER},
    }


def not_running_reason(pods: list[dict[str, Any]]) -> str:
    """The first reason that any of the pods gives for not running, or an empty string."""
    for status in (pod.get("status", {}) for pod in pods):
        containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
        unready = [each for each in containers if not each.get("ready")]
        ended = [each.get(key, {}).get("terminated", {}) for each in unready for key in ("state", "lastState")]
        waiting = [each.get("state", {}).get("waiting", {}) for each in unready]
        unscheduled = conditions(status, "PodScheduled", "False")
        for part in (status, *(each for each in ended if each.get("exitCode")), *waiting, *unscheduled):
            if reason := describe_status(part):
                return reason
    return ""


def conditions(status: dict[str, Any], name: str, value: str) -> list[dict[str, Any]]:
    return [each for each in status.get("conditions", []) if (each["type"], each["status"]) == (name, value)]


def describe_status(status: dict[str, Any]) -> str:
    """Joins the `reason` and the `message` that every Kubernetes status and condition may have."""
    return ": ".join(text for key in ("reason", "message") if (text := str(status.get(key) or "").strip()[-1000:]))

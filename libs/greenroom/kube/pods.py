"""What predictors' and Jobs' pods have in common, and what the cluster says when one does not run."""

import math
import os
from collections.abc import Iterable
from typing import Any

from greenroom.core.errors import Fault, refuse
from greenroom.core.settings import MIB, Settings, as_variables

MESH_LABEL, ROLE_LABEL = "greenroom.dev/mesh", "greenroom.dev/role"
HOME = "/var/lib/greenroom"
USER = 10001
UNPRIVILEGED = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
TETHER_VARIABLE, PREDICTOR_VARIABLE = "GREENROOM_TETHER", "GREENROOM_PREDICTOR"  # how a pod learns its work
# The settings that a pod needs. No secret is among them: those come from the Secret, by reference.
PASSED_ON = {
    *("store", "s3_endpoint", "s3_region", "s3_part_bytes", "shard_bytes", "cache_bytes", "scorer_address"),
    *("max_input_tokens", "max_output_tokens", "max_best_of", "max_waiting", "kv_cache_bytes", "engines"),
    *("max_attempts", "backoff_seconds", "metrics_port", "insecure"),
}
PASSED_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_PROTOCOL", "HF_ENDPOINT")
SECRET_KEYS = ("GREENROOM_SERVICE_TOKEN", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


def check(settings: Settings) -> None:
    needs = {
        "kubernetes": (settings.kubernetes.image, "must name the image of predictors and Jobs"),
        "store": (settings.store.startswith("s3://"), "must be in S3, where pods can read it"),
        "service_token": (settings.service_token or settings.insecure, "is needed, since pods are called from afar"),
    }
    refuse([Fault(f"setting {name}", problem) for name, (is_met, problem) in needs.items() if not is_met])


def labels(settings: Settings, role: str) -> dict[str, str]:
    return {MESH_LABEL: settings.kubernetes.mesh, ROLE_LABEL: role}


def resources(settings: Settings, memory_bytes: int, devices: int) -> dict[str, Any]:
    """`memory_bytes` is what the work takes of its device. On a GPU, the host's share is the operator's choice."""
    cluster = settings.kubernetes
    memory = cluster.host_bytes * devices if cluster.gpu and devices else memory_bytes
    limits = {"memory": f"{math.ceil(memory / MIB)}Mi"} | (
        {cluster.gpu: str(devices)} if cluster.gpu and devices else {}
    )
    limits["cpu"] = f"{cluster.cpus:g}"  # KServe would fill in a limit of 1, which a larger request breaks
    return {"requests": limits, "limits": limits}


def container(
    settings: Settings, name: str, module: str, variables: dict[str, str], devices: int, secret_keys: Iterable[str] = ()
) -> dict[str, Any]:
    cluster = settings.kubernetes
    values = as_variables(settings.model_dump(mode="json", include=PASSED_ON, exclude_none=True))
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
        # The kubelet would put a variable in the place of $(NAME).
        "env": [{"name": k, "value": v.replace("$", "$$")} for k, v in (values | variables).items() if v] + from_secret,
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in _MOUNTS.items()],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }


_MOUNTS = {"home": HOME, "tmp": "/tmp", "shm": "/dev/shm"}


def placement(settings: Settings) -> dict[str, Any]:
    cluster = settings.kubernetes
    spec = {
        "serviceAccountName": cluster.service_account,
        "imagePullSecrets": [{"name": name} for name in cluster.image_pull_secrets],
        "nodeSelector": cluster.node_selector,
        "tolerations": cluster.tolerations,
    }
    return {key: value for key, value in spec.items() if value} | {"automountServiceAccountToken": False}


def pod(settings: Settings, own: dict[str, Any]) -> dict[str, Any]:
    """Around one container of ours."""
    return placement(settings) | {
        "containers": [own],
        "enableServiceLinks": False,  # or a Service named greenroom would set GREENROOM_PORT and the like
        "volumes": [{"name": name, "emptyDir": {"medium": "Memory"} if name == "shm" else {}} for name in _MOUNTS],
        "securityContext": UNPRIVILEGED | {"runAsUser": USER, "fsGroup": USER},
    }


def not_running_reason(pods: list[dict[str, Any]]) -> str:
    """Why one of them is not running, if any says."""
    for status in (pod.get("status", {}) for pod in pods):
        containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
        unready = [each for each in containers if not each.get("ready")]
        ended = [each.get(key, {}).get("terminated", {}) for each in unready for key in ("state", "lastState")]
        waiting = [each.get("state", {}).get("waiting", {}) for each in unready]
        unmet = [
            each
            for each in status.get("conditions", [])
            if each["type"] == "PodScheduled" and each["status"] == "False"
        ]
        for report in (status, *(each for each in ended if each.get("exitCode")), *waiting, *unmet):
            if reason := describe_status(report):
                return reason
    return ""


def describe_status(report: dict[str, Any]) -> str:
    """Kubernetes gives a reason and a message in the same way everywhere."""
    return ": ".join(text for key in ("reason", "message") if (text := str(report.get(key) or "").strip()[-1000:]))

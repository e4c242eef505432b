"""A real Kubernetes API server on loopback. It has no nodes: `controller.py` runs its pods."""

import contextlib
import ssl
import subprocess
from pathlib import Path

import httpx2
import yaml

from tests.support.mesh import eventually, free_port, program
from tests.support.shared import SHARED

ROOT_TOKEN, NAMESPACE = "the-root-token-of-the-tests", "models"
CHART = Path(__file__).parents[2] / "infra/helm/greenroom"
SERVICES = ("serving.kserve.io/v1beta1", "InferenceService")
JOBS, PODS = ("batch/v1", "Job"), ("v1", "Pod")
# Accepts any InferenceService. Used when KServe's schema is not available.
ANY_SHAPE = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: inferenceservices.serving.kserve.io}
spec:
  group: serving.kserve.io
  scope: Namespaced
  names: {kind: InferenceService, plural: inferenceservices}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


def rendered(**values):
    """The objects that the Helm chart makes with these values."""
    command = [program("helm"), "template", "mesh", CHART, "--namespace", NAMESPACE, "--values", "-"]
    done = subprocess.run(command, input=yaml.safe_dump(values), capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return [document for document in yaml.safe_load_all(done.stdout) if document]


class ApiServer:
    def __init__(self, url, folder):
        self.url, self._folder, self._authority = url, folder, folder / "certs/apiserver.crt"
        tls = ssl.create_default_context(cafile=self._authority)
        headers = {"authorization": f"Bearer {ROOT_TOKEN}"}
        self.http = httpx2.Client(base_url=url, verify=tls, headers=headers, trust_env=False, timeout=60)

    def path(self, version, kind, name=""):
        plural = kind.lower().removesuffix("y") + ("ies" if kind.endswith("y") else "s")
        scope = "" if kind in ("Namespace", "CustomResourceDefinition") else f"/namespaces/{NAMESPACE}"
        return f"/api{'s' * ('/' in version)}/{version}{scope}/{plural}/{name}".rstrip("/")

    def create(self, document, **query):
        path, query = self.path(document["apiVersion"], document["kind"]), {"fieldValidation": "Strict", **query}
        response = self.http.post(path, json=document, params=query)
        assert response.is_success and "warning" not in response.headers, (response.text, response.headers)
        return response.json()

    def list(self, kind):
        return {item["metadata"]["name"]: item for item in self.http.get(self.path(*kind)).json()["items"]}

    def patch(self, kind, name, changes):
        headers = {"content-type": "application/merge-patch+json"}
        response = self.http.patch(
            self.path(*kind, name), json=changes, headers=headers, params={"fieldValidation": "Strict"}
        )
        assert response.is_success or response.status_code == 404, response.text

    def delete(self, kind, name):
        self.http.delete(self.path(*kind, name), params={"gracePeriodSeconds": 0, "propagationPolicy": "Background"})

    def token_of(self, account):
        request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}}
        return self.http.post(self.path("v1", "ServiceAccount", f"{account}/token"), json=request).json()["status"][
            "token"
        ]

    def kubeconfig(self, account):
        config = {
            "clusters": [
                {"name": "it", "cluster": {"server": self.url, "certificate-authority": str(self._authority)}}
            ],
            "users": [{"name": "it", "user": {"token": self.token_of(account)}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }
        (path := self._folder / f"{account}.yaml").write_text(yaml.safe_dump(config))
        return str(path)


@contextlib.contextmanager
def running_api_server(folder):
    """Yields a server with KServe's resource, and a namespace that enforces the `restricted` pod security standard."""
    store, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    (folder / "tokens").write_text(f"{ROOT_TOKEN},root,root,system:masters\n")
    subprocess.run([program("openssl"), "genrsa", "-out", key := folder / "key", "2048"], check=True)
    etcd = {"data-dir": folder / "etcd", "unsafe-no-fsync": "true", "listen-peer-urls": peers}
    etcd |= {"listen-client-urls": store, "advertise-client-urls": store}
    api = {"etcd-servers": store, "bind-address": "127.0.0.1", "advertise-address": "127.0.0.1", "secure-port": port}
    api |= {"endpoint-reconciler-type": "none", "cert-dir": folder / "certs", "token-auth-file": folder / "tokens"}
    api |= {"authorization-mode": "RBAC", "service-cluster-ip-range": "10.0.0.0/24", "service-account-issuer": "tests"}
    api |= {"service-account-key-file": key, "service-account-signing-key-file": key}

    def is_ready():
        with contextlib.suppress(OSError, httpx2.TransportError):
            server = ApiServer(f"https://127.0.0.1:{port}", folder)
            return server.http.get("/readyz").is_success and server

    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        for name, flags in (("etcd", etcd), ("kube-apiserver", api)):
            command = [program(name), *(f"--{flag}={value}" for flag, value in flags.items())]
            stack.callback(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)).kill)
        server = eventually(is_ready, 120)
        schema = SHARED / "kserve-crd/inferenceservices.yaml"
        definition = yaml.load(schema.read_text() if schema.exists() else ANY_SHAPE, yaml.CSafeLoader)
        server.http.post(server.path(definition["apiVersion"], definition["kind"]), json=definition).raise_for_status()
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        server.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}})
        eventually(lambda: server.http.get(server.path(*SERVICES)).is_success)
        yield server

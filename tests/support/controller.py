"""A stand-in for KServe and the kubelet. It runs Jobs and InferenceServices as processes, and writes their status."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import time

from tests.support.kubernetes import JOBS, PODS, SERVICES
from tests.support.mesh import free_port


class Controller(threading.Thread):
    """If `obstacle(document)` returns a pod's status or a modelStatus, that is reported and nothing is started."""

    def __init__(self, server, folder, secret):
        super().__init__(daemon=True)
        self._server, self._folder, self._secret, self._is_stopped = server, folder, secret, False
        self.obstacle, self.start_vllm, self.seen, self.running = lambda document: None, None, {}, {}
        self._ports, self._blocked = {}, set()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        was_alive, self._is_stopped = self.is_alive(), True
        self.join()
        for name in [*self.running]:
            self._end(name)
        assert was_alive

    def run(self):
        while not self._is_stopped:
            services, jobs = self._server.list(SERVICES), self._server.list(JOBS)
            self.seen |= services | jobs
            for name in [name for name in self.running if name not in services | jobs]:
                self._end(name)
            for name, job in jobs.items():
                if name not in self.running and not self._is_blocked(job, job["spec"]["template"]["spec"]):
                    self.running[name] = [self._spawn(name, job["spec"]["template"]["spec"])]
            for name, service in services.items():
                self._serve(name, service)
            time.sleep(0.2)

    def _serve(self, name, service):
        spec, status = service["spec"], {"observedGeneration": service["metadata"]["generation"]}
        ours = spec.get("transformer") or spec["predictor"]
        if service["metadata"]["annotations"].get("serving.kserve.io/stop") == "true":
            self._end(name)
            status["conditions"] = [{"type": "Ready", "status": "False", "reason": "Stopped"}]
        elif "transitionStatus" in (failure := self.obstacle(service) or {}):
            status["modelStatus"] = failure
        elif name not in self.running:
            self._ports[name], variables, started = free_port(), {}, []
            if "transformer" in spec:
                url, engine = self.start_vllm(spec["predictor"]["model"])
                [job] = [
                    json.loads(e["value"]) for e in ours["containers"][0]["env"] if e["name"] == "GREENROOM_PREDICTOR"
                ]
                variables["GREENROOM_PREDICTOR"], started = json.dumps(job | {"engine_url": url}), [engine]
            self.running[name] = [
                *started,
                self._spawn(name, ours, GREENROOM_GRPC_PORT=str(self._ports[name]), **variables),
            ]
            return
        else:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._ports[name])):
                status |= {"conditions": [{"type": "Ready", "status": "True"}]}
                status |= {"address": {"url": f"http://127.0.0.1:{self._ports[name]}"}}
        if not status.items() <= service.get("status", {}).items():
            self._server.patch(SERVICES, f"{name}/status", {"status": status})

    def _is_blocked(self, job, spec):
        if (status := self.obstacle(job)) and (name := job["metadata"]["name"]) not in self._blocked:
            self._blocked.add(name)
            self._server.create(_pod(f"{name}-stuck", spec, {"batch.kubernetes.io/job-name": name}))
            self._server.patch(PODS, f"{name}-stuck/status", {"status": status})
        return status

    def _spawn(self, name, spec, **overrides):
        pod = {key: value for key, value in spec.items() if key not in ("minReplicas", "maxReplicas", "labels")}
        self._server.create(
            _pod(name, pod, {}), dryRun="All"
        )  # checks it against the namespace's pod security standard
        [container] = spec["containers"]
        variables = {key: value for key, value in os.environ.items() if not key.startswith(("GREENROOM_", "AWS_"))}
        for entry in container["env"]:
            key = entry.get("valueFrom", {}).get("secretKeyRef", {}).get("key")
            variables[entry["name"]] = self._secret.get(key, "") if key else entry["value"].replace("$$", "$")
        variables |= {"GREENROOM_HOME": str(self._folder / name), "GREENROOM_HOST": "127.0.0.1", **overrides}
        with (self._folder / f"{name}.log").open("a") as log:
            return subprocess.Popen([sys.executable, *container["command"][1:]], env=variables, stdout=log, stderr=log)

    def _end(self, name):
        for process in self.running.pop(name, []):
            process.kill()
            process.wait()


def _pod(name, spec, labels):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec}

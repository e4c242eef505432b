"""A cluster in which each service has its own process and folder, and all share a database and a bucket."""

import json
import subprocess
import sys

from greenroom.client import Client
from greenroom.core.settings import Settings
from greenroom.rpc.discovery import CONTROL_SERVICES
from tests.support.mesh import Home, eventually, free_port

ADMIN = "the-admin-token-of-the-tests"
INSIDE = "the-service-token-of-the-tests"


class Node(Home):
    """One replica. A gateway keeps its ports across restarts, as it would behind a load balancer."""

    def __init__(self, path, service, settings):
        ports = {"grpc_port": free_port(), "http_port": free_port()} if service == "gateway" else {}
        super().__init__(path, **settings | ports)
        self.service, self.address, self.log = service, f"127.0.0.1:{ports.get('grpc_port')}", path.with_suffix(".log")

    def start(self):
        command = [sys.executable, "-m", "greenroom.cli", "serve", self.service, "--json"]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, env=self.environment, stdout=subprocess.PIPE, stderr=log, text=True
            )
        return self

    def wait(self):
        """Waits until the service has printed its address."""
        lines = []
        for line in self.process.stdout:
            lines.append(line)
            if line == "}\n":
                break
        self.address = json.loads("".join(lines) or "{}").get("grpc_address")
        assert self.address, self.log.read_text()
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()


class Cluster:
    def __init__(self, folder, settings, twice=("gateway",), changes=None):
        """`twice` names the services that get two replicas. `changes` has extra settings, by service."""
        self.settings = {"admin_token": ADMIN, "service_token": INSIDE, "takeover_seconds": 6, "devices": "cpu"}
        self.settings |= {"max_attempts": 9, "stress_requests": 2, **settings}
        self.nodes = [
            Node(folder / f"{service}-{number}", service, self.settings | (changes or {}).get(service, {}))
            for service in CONTROL_SERVICES
            for number in range(1 + (service in twice))
        ]
        self.user = Home(folder / "user", address=self.address, token=ADMIN)

    def __enter__(self):
        for node in self.nodes:
            node.start()
        try:
            for node in self.nodes:
                node.wait()
            self.wait_for_replicas()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.kill()

    def wait_for_replicas(self):
        """Waits until every gateway sees every replica."""
        for gateway in self.of("gateway"):
            with self.client(gateway=gateway) as client:
                eventually(lambda: sum(service.replicas for service in client.status().services) == len(self.nodes))

    def restart_dead_nodes(self):
        for node in [node.start() for node in self.nodes if node.process.poll() is not None]:
            node.wait()

    @property
    def address(self):
        """The addresses of all gateways. gRPC uses the first that answers."""
        return "ipv4:" + ",".join(node.address for node in self.of("gateway"))

    def of(self, service):
        return [node for node in self.nodes if node.service == service]

    def client(self, token=ADMIN, gateway=None):
        return Client(gateway.address if gateway else self.address, token=token, settings=Settings(home=self.user.path))

    def logs(self):
        return "".join(node.log.read_text() for node in self.nodes)

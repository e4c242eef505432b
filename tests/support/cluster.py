"""Each service in its own process and folder, with nothing in common but a database and a bucket."""

import json
import subprocess
import sys

from greenroom.client import Client
from greenroom.core.settings import Settings, as_variables
from greenroom.rpc.discovery import CONTROL_SERVICES
from tests.support.mesh import Home, eventually, free_port

ADMIN = "the-admin-token-of-the-tests"
INSIDE = "the-service-token-of-the-tests"


class Node(Home):
    """One replica. A gateway keeps its ports across restarts, as it would behind a load balancer."""

    def __init__(self, path, service, settings):
        ports = {"grpc_port": free_port(), "http_port": free_port()} if service == "gateway" else {}
        super().__init__(path, **as_variables(settings | ports))
        self.service, self.address, self.log = service, f"127.0.0.1:{ports.get('grpc_port')}", path.with_suffix(".log")

    def start(self):
        command = [sys.executable, "-m", "greenroom.cli", "serve", self.service, "--json"]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, env=self.environment, stdout=subprocess.PIPE, stderr=log, text=True
            )
        return self

    def wait(self):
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
        """`changes` has more settings for some of the services."""
        self.settings = {"admin_token": ADMIN, "service_token": INSIDE, "takeover_seconds": 6, "devices": "cpu"}
        self.settings |= {"max_attempts": 9, "stress_requests": 2, **settings}
        self.nodes = [
            Node(folder / f"{service}-{number}", service, self.settings | (changes or {}).get(service, {}))
            for service in CONTROL_SERVICES
            for number in range(1 + (service in twice))
        ]
        self.user = Home(folder / "user", GREENROOM_ADDRESS=self.address, GREENROOM_TOKEN=ADMIN)

    def __enter__(self):
        for node in self.nodes:
            node.start()
        try:
            for node in self.nodes:
                node.wait()
            for gateway in self.of("gateway"):
                with self.client(gateway=gateway) as client:
                    eventually(lambda: sum(own.replicas for own in client.status().services) == len(self.nodes))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.kill()

    @property
    def address(self):
        """gRPC takes the first of them that answers."""
        return "ipv4:" + ",".join(node.address for node in self.of("gateway"))

    def of(self, service):
        return [node for node in self.nodes if node.service == service]

    def client(self, token=ADMIN, gateway=None):
        return Client(gateway.address if gateway else self.address, token=token, settings=Settings(home=self.user.path))

    def logs(self):
        return "".join(node.log.read_text() for node in self.nodes)

"""Starts an external OpenAI-compatible server as a child process, and waits for such a server to be ready."""

import asyncio
import os
import secrets
import socket
import subprocess
from collections.abc import Callable
from pathlib import Path

import httpx2

from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.errors import GreenroomError, Unavailable, WrongState
from greenroom.core.io import disk
from greenroom.core.settings import Server, Settings
from greenroom.rpc.credentials import bearer_metadata
from greenroom.workers import processes

LOG_TAIL_BYTES = 600
WATCH_SECONDS = 0.2
KEY_VARIABLES = ("VLLM_API_KEY", "LLAMA_API_KEY", "GREENROOM_ENGINE_KEY")


class ExternalProcess:
    def __init__(self, name: str, folder: Path, settings: Settings) -> None:
        if not (server := settings.servers.get(name)):
            raise WrongState(f"the engine {name!r} is no longer configured; add it to `engines` in config.toml")
        scratch = processes.scratch_folder(settings.home, os.getpid())
        scratch.mkdir(parents=True, exist_ok=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self._name, self._log, self.url = name, scratch / "server.log", f"http://127.0.0.1:{port}"
        self.key = secrets.token_hex(32)  # without a key, every account on the machine could use its port
        self._placeholders = {"{model}": str(folder), "{port}": str(port), "{scratch}": str(scratch)}
        try:
            self._start(server)
        except BaseException:
            self.close()
            raise

    async def watch(self) -> GreenroomError:
        """Returns an error once the server has exited. Meanwhile it limits the size of the server's log."""
        while self._process.poll() is None:
            await asyncio.sleep(WATCH_SECONDS)
            if self._log.stat().st_size > 2**24:
                os.truncate(self._log, 0)
        return Unavailable(f"{self._name} exited with code {self._process.returncode}: {self._log_tail()}")

    def close(self) -> None:
        processes.kill_children()
        disk.remove(self._log.parent)

    def _start(self, server: Server) -> None:
        if server.prepare and self._spawn(server.prepare).wait():
            raise WrongState(f"preparing the model for {self._name} failed: {self._log_tail()}")
        self._process, seconds = self._spawn(server.command), server.start_seconds
        try:
            wait_until_ready(self.url + server.health_path, self.key, seconds, self._check_running)
        except httpx2.HTTPError:
            raise WrongState(f"{self._name} was not ready in {seconds:g} s: {self._log_tail()}") from None

    def _check_running(self, _: Exception) -> None:
        if self._process.poll() is not None:
            raise WrongState(f"{self._name} exited: {self._log_tail()}")

    def _spawn(self, command: list[str]) -> subprocess.Popen[bytes]:
        for placeholder, value in self._placeholders.items():
            command = [argument.replace(placeholder, value) for argument in command]
        environment = os.environ | dict.fromkeys(KEY_VARIABLES, self.key)
        try:
            with self._log.open("ab") as log:
                return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)
        except OSError as error:
            advice = f"install it, or set the command of [engines.{self._name}] in config.toml"
            raise WrongState(f"cannot run {command[0]} ({error.strerror}); {advice}") from None

    def _log_tail(self) -> str:
        return self._log.read_bytes()[-LOG_TAIL_BYTES:].decode(errors="replace").strip()


def wait_until_ready(url: str, key: str, seconds: float, on_retry: Callable[[Exception], None] | None = None) -> None:
    policy = RetryPolicy(first_delay=0.1, max_delay=0.1, max_seconds=seconds, errors=(httpx2.HTTPError,))
    with httpx2.Client(headers=bearer_metadata(key), trust_env=False) as client:
        policy.call(lambda: client.get(url).raise_for_status(), on_retry)

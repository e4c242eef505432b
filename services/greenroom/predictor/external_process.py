"""Where another OpenAI-compatible server runs: as our child, or in a pod beside ours."""

import asyncio
import os
import secrets
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import httpx2

from greenroom.core.errors import GreenroomError, Unavailable, WrongState
from greenroom.core.io import disk
from greenroom.core.settings import Server, Settings
from greenroom.rpc.credentials import showing
from greenroom.workers import processes

LAST_WORDS_BYTES = 600
WATCH_SECONDS = 0.2
KEY_VARIABLES = ("VLLM_API_KEY", "LLAMA_API_KEY", "GREENROOM_ENGINE_KEY")


class Child:
    def __init__(self, name: str, folder: Path, settings: Settings) -> None:
        if not (server := settings.servers.get(name)):
            raise WrongState(f"the engine {name!r} is no longer configured; add it to `engines` in config.toml")
        scratch = processes.scratch_folder(settings.home, os.getpid())
        scratch.mkdir(parents=True, exist_ok=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self._name, self._log, self.url = name, scratch / "server.log", f"http://127.0.0.1:{port}"
        self.key = secrets.token_hex(32)  # or every account on the machine could use its port
        self._values = {"{model}": str(folder), "{port}": str(port), "{scratch}": str(scratch)}
        try:
            self._start(server)
        except BaseException:
            self.close()
            raise

    async def watch(self) -> GreenroomError:
        """Returns once the server has died. It keeps the server's log short meanwhile."""
        while self._process.poll() is None:
            await asyncio.sleep(WATCH_SECONDS)
            if self._log.stat().st_size > 2**24:
                os.truncate(self._log, 0)
        return Unavailable(f"{self._name} exited with code {self._process.returncode}: {self._last_words()}")

    def close(self) -> None:
        processes.kill_children()
        disk.remove(self._log.parent)

    def _start(self, server: Server) -> None:
        if server.prepare and self._spawn(server.prepare).wait():
            raise WrongState(f"preparing the model for {self._name} failed: {self._last_words()}")
        self._process, deadline = self._spawn(server.command), time.monotonic() + server.start_seconds
        if not answers(
            self.url + server.health_path,
            self.key,
            lambda: self._process.poll() is None and time.monotonic() < deadline,
        ):
            how = "exited" if self._process.poll() is not None else f"was not ready in {server.start_seconds:g} s"
            raise WrongState(f"{self._name} {how}: {self._last_words()}")

    def _spawn(self, command: list[str]) -> subprocess.Popen[bytes]:
        for placeholder, value in self._values.items():
            command = [argument.replace(placeholder, value) for argument in command]
        environment = os.environ | dict.fromkeys(KEY_VARIABLES, self.key)
        try:
            with self._log.open("ab") as output:
                return subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment
                )
        except OSError as error:
            advice = f"install it, or set the command of [engines.{self._name}] in config.toml"
            raise WrongState(f"cannot run {command[0]} ({error.strerror}); {advice}") from None

    def _last_words(self) -> str:
        return self._log.read_bytes()[-LAST_WORDS_BYTES:].decode(errors="replace").strip()


def answers(url: str, key: str, is_worth_waiting: Callable[[], bool]) -> bool:
    with httpx2.Client(headers=showing(key), trust_env=False) as client:
        while is_worth_waiting():
            try:
                if client.get(url).is_success:
                    return True
            except httpx2.TransportError:
                pass
            time.sleep(0.1)
    return False

"""Replies from another OpenAI-compatible server, such as vLLM or llama-server, started on the artifact."""

import asyncio
import json
import os
import socket
import subprocess
import time
from pathlib import Path
from typing import Any

import httpx2

from greenroom.core import disk
from greenroom.core.errors import BadInput, Exhausted, GreenroomError, Unavailable, WrongState
from greenroom.core.settings import Server, Settings
from greenroom.engine.request import News, Request, Sequence
from greenroom.workers import processes

LAST_WORDS_BYTES = 600
WATCH_SECONDS = 0.2


class External:
    """Takes requests as an Engine does. The server gets token ids, so the prompt is exactly ours."""

    def __init__(self, name: str, folder: Path, settings: Settings) -> None:
        if not (server := settings.servers.get(name)):
            raise WrongState(f"the engine {name!r} is no longer configured; add it to `engines` in config.toml")
        self._name, self._max_waiting, self._requests = name, settings.max_waiting, 0
        scratch = processes.scratch_folder(settings.home, os.getpid())
        scratch.mkdir(parents=True, exist_ok=True)
        self._log = scratch / "server.log"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self._values = {"{model}": str(folder), "{port}": str(port), "{scratch}": str(scratch)}
        try:
            self._start(server, port)
        except BaseException:
            self.close()
            raise

    def _start(self, server: Server, port: int) -> None:
        if server.prepare and self._spawn(server.prepare).wait():
            raise WrongState(f"preparing the model for {self._name} failed: {self._last_words()}")
        self._process = self._spawn(server.command)
        options: dict[str, Any] = {"base_url": f"http://127.0.0.1:{port}", "trust_env": False}
        with httpx2.Client(**options) as client:
            self._wait_until_ready(client, server)
            self._model = client.get("/v1/models").json()["data"][0]["id"]
        self._client = httpx2.AsyncClient(**options, timeout=None, limits=httpx2.Limits())

    async def generate(self, request: Request) -> list[Sequence]:
        if self._requests >= self._max_waiting:
            raise Exhausted(f"{self._requests} requests are waiting for this model; try again later")
        self._requests += 1
        try:
            async with self._client.stream("POST", "/v1/completions", json=self._body(request)) as response:
                if response.is_error:
                    raise self._refusal(response.status_code, (await response.aread()).decode(errors="replace"))
                async for line in response.aiter_lines():
                    if (data := line.removeprefix("data:").strip()) != line and data != "[DONE]":
                        self._take(json.loads(data), request)
        except httpx2.TransportError as error:
            await asyncio.sleep(5 * WATCH_SECONDS)  # if it has died, the caller's retry should find us gone too
            raise Unavailable(f"{self._name} cannot be reached: {error!r}") from None
        finally:
            self._requests -= 1
        if not all(sequence.finished for sequence in request.sequences):
            raise Unavailable(f"{self._name} ended its answer early")
        return request.replies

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

    def _body(self, request: Request) -> dict[str, Any]:
        params = request.params
        same = ("temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "ignore_eos")
        return {key: getattr(params, key) for key in same} | {
            "model": self._model,
            "prompt": request.prompt,
            "n": len(request.sequences),
            "max_tokens": params.max_output_tokens,
            "seed": int(request.sequences[0].random.integers(2**31 - params.best_of)),
            "stream": True,
            "logprobs": 1,
            "stop": params.stopping_words,
            # The same wishes in each server's own words. Both ignore keys that they do not know.
            "stop_token_ids": sorted(request.end_ids),
            "return_token_ids": True,
            "preserved_tokens": request.control_words,
            "cache_prompt": request.uses_cache,
        }

    def _take(self, event: dict[str, Any], request: Request) -> None:
        if error := event.get("error"):
            raise GreenroomError(f"{self._name} failed: {error}")
        for choice in event.get("choices") or []:
            sequence, reason = request.sequences[choice["index"]], choice.get("finish_reason")
            chances = choice.get("logprobs") or {}
            tokens = chances.get("content") or []  # llama-server's form; the other keys are vLLM's
            request.mark_first_token()
            sequence.token_ids += choice.get("token_ids") or [token["id"] for token in tokens if "id" in token]
            sequence.log_probability += sum(
                p or 0 for p in chances.get("token_logprobs") or [t["logprob"] for t in tokens]
            )
            sequence.text += choice["text"]
            sequence.finished, sequence.stopped = bool(reason), reason == "stop"
            if choice["text"] or reason:
                request.tell([News(sequence.index, choice["text"], sequence.stopped if reason else None)])

    def _refusal(self, status: int, text: str) -> GreenroomError:
        kind = {400: BadInput, 429: Exhausted, 503: Unavailable}.get(status, GreenroomError)
        return kind(f"{self._name} answered {status}: {text[:LAST_WORDS_BYTES]}")

    def _spawn(self, command: list[str]) -> subprocess.Popen[bytes]:
        for placeholder, value in self._values.items():
            command = [argument.replace(placeholder, value) for argument in command]
        try:
            with self._log.open("ab") as output:
                return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        except OSError as error:
            advice = f"install it, or set the command of [engines.{self._name}] in config.toml"
            raise WrongState(f"cannot run {command[0]} ({error.strerror}); {advice}") from None

    def _wait_until_ready(self, client: httpx2.Client, server: Server) -> None:
        deadline = time.monotonic() + server.start_seconds
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                if client.get(server.health_path).is_success:
                    return
            except httpx2.TransportError:
                pass
            time.sleep(0.1)
        how = "exited" if self._process.poll() is not None else f"was not ready in {server.start_seconds:g} s"
        raise WrongState(f"{self._name} {how}: {self._last_words()}")

    def _last_words(self) -> str:
        return self._log.read_bytes()[-LAST_WORDS_BYTES:].decode(errors="replace").strip()

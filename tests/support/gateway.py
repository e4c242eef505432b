"""A real gateway in the test's process, on SQLite and with real workflows, among fake peers."""

import asyncio
import contextlib
from types import SimpleNamespace

from google.protobuf import message_factory

from greenroom.core.io.proto_json import enum_label
from greenroom.core.telemetry.setup import Telemetry
from greenroom.gateway.service import open_gateway
from greenroom.rpc.server import Host
from greenroom.v1.gateway_pb2 import DESCRIPTOR
from tests.support.gateway_peers import FakePeers

METHODS = DESCRIPTOR.services_by_name["GatewayService"].methods_by_name
HELLO = {"chat_history": [{"sender": "user", "message": "Hello"}]}
TIMEOUT_SECONDS = 30


class ManualLoops(dict):
    """A service's periodic work, by name. It runs only when a test calls it."""

    def every(self, seconds, name, work):
        self[name] = work
        return contextlib.nullcontext()


class InProcessGateway:
    def __init__(self, settings, model):
        (settings.home / "run").mkdir(parents=True)
        self.settings, self.model = settings, str(model)
        self.peers, self.loops = FakePeers(settings, model), ManualLoops()
        self.now = 1_000_000  # the gateway's clock
        self._running = contextlib.AsyncExitStack()

    async def start(self):
        host = Host(self.settings, Telemetry("gateway", self.settings), self.peers, "", "", None, self.loops)
        self._servicer = await self._running.enter_async_context(open_gateway(host, lambda: self.now))

    async def stop(self):
        await self._running.aclose()

    async def restart(self):
        await self.stop()
        await self.start()

    async def call(self, rpc, hub_token="", **fields):
        """Calls an RPC. Returns its response, or a list of all the responses of a stream."""
        request = message_factory.GetMessageClass(METHODS[rpc].input_type)(**fields)
        context = SimpleNamespace(invocation_metadata=lambda: [("hub-token", hub_token)])
        answer = getattr(self._servicer, rpc)(request, context)
        async with asyncio.timeout(TIMEOUT_SECONDS):
            return [response async for response in answer] if METHODS[rpc].server_streaming else await answer

    async def act(self, verb, submission_id, **fields):
        """Calls an RPC such as `RetrySubmission`."""
        return await self.call(f"{verb}Submission", name=f"submissions/{submission_id}", **fields)

    async def wait(self, submission_id):
        """Returns the submission once its pipeline and its background stages have ended."""
        return (await self.act("Watch", submission_id, background=True))[-1].submission

    async def status(self, submission_id):
        return enum_label(await self.wait(submission_id), "status")

    async def submit(self, **spec):
        """Submits the model, waits for its pipeline, and returns its id."""
        created = await self.call("CreateSubmission", model=self.model, spec=spec)
        return (await self.wait(created.submission_id)).submission_id

    async def submit_scored(self, top_k):
        """Submits a variant of the model, and waits for its family-friendly score."""
        submission_id = await self.submit(generation_params={"top_k": top_k})
        await self.act("Score", submission_id)
        return (await self.wait(submission_id)).submission_id

    async def chat(self, name, rpc="Chat", **fields):
        return await self.call(rpc, name=f"submissions/{name}", conversation=HELLO, **fields)

    async def log(self, submission_id):
        events = (await self.call("ListEvents", parent=f"submissions/{submission_id}")).events
        return [event.message for event in events]

    async def alias(self):
        """The only alias."""
        (alias,) = (await self.call("ListAliases")).aliases
        return alias


async def reached(pause):
    """Waits until a call has arrived at a pause."""
    await asyncio.wait_for(pause.reached.wait(), TIMEOUT_SECONDS)

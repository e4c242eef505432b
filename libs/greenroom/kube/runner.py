"""The main process of a Job's pod: fetches the payload, runs the worker as a child, and forwards its messages."""

import asyncio
import contextlib
import json
import logging
import os
import sys
from typing import NoReturn

from opentelemetry import context, propagate

from greenroom.core.aio.tasks import interrupted_by
from greenroom.core.errors import Aborted, GreenroomError
from greenroom.core.settings import Settings, load_settings
from greenroom.core.telemetry.setup import log_to
from greenroom.kube.pods import CHANNEL_VARIABLE
from greenroom.rpc.peers import Peers
from greenroom.rpc.status import to_error
from greenroom.v1 import tether_pb2 as pb
from greenroom.v1.tether_pb2_grpc import TetherServiceStub
from greenroom.workers.devices import find_hardware
from greenroom.workers.launcher import Message, error_message, launch

CONNECT_SECONDS = 60  # a network policy may take some seconds to admit a new pod


async def run(address: str, name: str, settings: Settings) -> None:
    channel = Peers(settings).channel(pb, address)
    with contextlib.suppress(TimeoutError):  # the call below then fails with the cause
        await asyncio.wait_for(channel.channel_ready(), CONNECT_SECONDS)
    stub = TetherServiceStub(channel)
    stream = aiter(stub.Attach(pb.AttachRequest(job=name)))
    message = json.loads((await anext(stream)).order)
    context.attach(propagate.extract(message["trace"]))

    async def forward(update: Message) -> None:
        await stub.Tell(pb.TellRequest(job=name, message=json.dumps(update)))

    async def released() -> Exception:
        await anext(stream, None)
        return Aborted("released")

    async def work() -> NoReturn:
        devices = find_hardware(settings).devices
        first, *others = (devices[rank % len(devices)] for rank in range(message["ranks"]))  # all ranks share a CPU
        async with launch(
            message["service"], message["job"], first, settings, others, message["variables"], log_to_file=False
        ) as worker:
            while True:
                await forward(await worker.message())

    with contextlib.suppress(Aborted):
        async with interrupted_by(released):
            try:
                await work()
            except GreenroomError as error:  # an unusable GPU, or the worker's exit after its last result
                await forward(error_message(error))
                await asyncio.Event().wait()


def main() -> None:
    log_to(logging.StreamHandler())
    address, _, name = os.environ[CHANNEL_VARIABLE].rpartition("/")
    try:
        asyncio.run(run(address, name, load_settings()))
    except Exception as cause:
        sys.exit(f"error: {to_error(cause)}")


if __name__ == "__main__":
    main()

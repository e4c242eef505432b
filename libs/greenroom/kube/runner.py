"""The process of a Job's pod: it fetches its order, runs the worker as a child, and passes on what that says."""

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
from greenroom.kube.pods import TETHER_VARIABLE
from greenroom.rpc.peers import Peers
from greenroom.rpc.status import to_error
from greenroom.v1 import tether_pb2 as pb
from greenroom.v1.tether_pb2_grpc import TetherServiceStub
from greenroom.workers.devices import find_hardware
from greenroom.workers.launcher import Message, error_message, launch

CONNECT_SECONDS = 60  # a network policy can let a new pod in some seconds late


async def run(address: str, name: str, settings: Settings) -> None:
    channel = Peers(settings).channel(pb, address)
    with contextlib.suppress(TimeoutError):  # the call then says why
        await asyncio.wait_for(channel.channel_ready(), CONNECT_SECONDS)
    stub = TetherServiceStub(channel)
    lifeline = aiter(stub.Attach(pb.AttachRequest(job=name)))
    order = json.loads((await anext(lifeline)).order)
    context.attach(propagate.extract(order["trace"]))

    async def tell(message: Message) -> None:
        await stub.Tell(pb.TellRequest(job=name, message=json.dumps(message)))

    async def released() -> Exception:
        await anext(lifeline, None)
        return Aborted("released")

    async def work() -> NoReturn:
        found = find_hardware(settings).devices
        first, *others = (found[rank % len(found)] for rank in range(order["ranks"]))  # a CPU takes them all
        async with launch(
            order["service"], order["job"], first, settings, others, order["variables"], own_log=False
        ) as worker:
            while True:
                await tell(await worker.message())

    with contextlib.suppress(Aborted):
        async with interrupted_by(released):
            try:
                await work()
            except GreenroomError as ended:  # a GPU that cannot be used; or the worker's end, after its last result
                await tell(error_message(ended))
                await asyncio.Event().wait()


def main() -> None:
    log_to(logging.StreamHandler())
    address, _, name = os.environ[TETHER_VARIABLE].rpartition("/")
    try:
        asyncio.run(run(address, name, load_settings()))
    except Exception as cause:
        sys.exit(f"error: {to_error(cause)}")


if __name__ == "__main__":
    main()

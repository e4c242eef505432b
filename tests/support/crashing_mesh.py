"""Runs `greenroom up` and kills it in the named stage: once the stage reports progress, or else just after it."""

import dataclasses
import os
import signal
import sys

from greenroom.cli.main import main
from greenroom.gateway.pipeline.stages.registry import STAGES

name = sys.argv.pop(1)
real = STAGES[name].run


async def crashing(context):
    async def crash_amid_work(progress):
        if progress.done or progress.activity.startswith("loading"):
            os.kill(os.getpid(), signal.SIGKILL)

    await real(dataclasses.replace(context, on_progress=crash_amid_work))
    os.kill(os.getpid(), signal.SIGKILL)


STAGES[name].run = crashing
main()

"""Runs `greenroom up` and kills it in the named stage: once the stage reports progress, or else just after it."""

import os
import signal
import sys

from greenroom.cli.main import main
from greenroom.gateway.pipeline.stages import Stages

name = sys.argv.pop(1)
real = getattr(Stages, name)


async def crashing(self, case, on_progress):
    async def crash_amid_work(progress):
        if progress.done or progress.activity.startswith("loading"):
            os.kill(os.getpid(), signal.SIGKILL)

    await real(self, case, crash_amid_work)
    os.kill(os.getpid(), signal.SIGKILL)


setattr(Stages, name, crashing)
main()

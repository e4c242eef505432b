"""For the serving benchmarks: a mesh with a model deployed, and prompts that miss the prefix cache."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from greenroom.client import Client, embedded
from greenroom.core.settings import Settings
from greenroom.prompts.prompter import Prompter
from greenroom.stress_checker.conversations import unseen_conversation
from greenroom.v1.submission_pb2 import Submission

INPUT, OUTPUT, REPLIES, TOP_K = 1024, 64, 8, 40


@contextlib.contextmanager
def deployed(model: str) -> Iterator[tuple[Client, Submission]]:
    with tempfile.TemporaryDirectory() as home:
        (Path(home) / "config.toml").write_text('devices = "cpu"\nbackground_stages = "none"\nstress_requests = 1\n')
        settings = Settings(home=Path(home))
        try:
            with Client(settings=settings) as client:
                record = client.submit(model)
                assert record.status == Submission.STATUS_DEPLOYED, record.error
                yield client, record
        finally:
            embedded.stop(settings)


def fresh_prompt(prompter: Prompter) -> list[int]:
    return prompter.prompt(unseen_conversation(2 * INPUT), None, 2 * INPUT).token_ids[-INPUT:]

"""Stores each finished phase of a round as an artifact, with its files and a JSON value, so it never runs twice."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from greenroom.stores.artifacts import draft_of
from greenroom.trainer.job_context import JobContext
from greenroom.v1.trainer_pb2 import News, Order

VALUE_FILE = "phase.json"


class Phases:
    def __init__(self, context: JobContext, order: Order) -> None:
        self._context, self._stored = context, order.chain.phases
        self._folders: dict[str, Path] = {}

    def run_once(self, number: int, phase: str, work: Callable[[Path], object]) -> Any:
        """Returns the phase's value. Unless it is stored already, calls `work` with a folder for the phase's files."""
        if (key := _key(number, phase)) not in self._stored:
            (folder := self._context.scratch / key).mkdir(parents=True)
            self.report(number, phase, 0, 0)
            with self._context.span(f"round {number} {phase}"):
                (folder / VALUE_FILE).write_text(json.dumps(work(folder)))
                draft = draft_of(folder, self._context.process.settings)
            self._context.send(News(phase=News.Phase(key=key, draft=draft)))
            self._folders[key] = folder
        return self.read(number, phase)

    def read(self, number: int, phase: str) -> Any:
        return json.loads((self.folder(number, phase) / VALUE_FILE).read_bytes())

    def folder(self, number: int, phase: str) -> Path:
        if (key := _key(number, phase)) not in self._folders:
            self._folders[key] = self._context.fetch(self._stored[key])
        return self._folders[key]

    def report(self, number: int, phase: str, done: int, total: int) -> None:
        self._context.report(f"round {number}: {phase}" if number else phase, done, total)


def _key(number: int, phase: str) -> str:
    return f"{number}-{phase}"

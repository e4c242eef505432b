"""The progress of a running evaluation, with an estimate of the time left."""

import time

from greenroom.v1.evaluation_run_pb2 import EvaluationRun
from greenroom.v1.resources_pb2 import Progress

MIN_DONE = 8  # a phase's pace is not estimated from fewer items


class ProgressMeter:
    """Counts the items of the current phase: models to prepare, replies to generate, or replies to judge."""

    def __init__(self) -> None:
        self.begin("starting", 0)

    def begin(self, activity: str, total: int) -> None:
        self.activity, self._done, self._total = activity, 0, total
        self._first_time, self._first_done = 0.0, 0

    def skip(self, count: int) -> None:
        """Takes out of the total what turns out to need no work."""
        self._total = max(self._done, self._total - count)

    def advance(self, count: int = 1) -> None:
        self._done += count
        if not self._first_time:  # what came before was mostly loading
            self._first_time, self._first_done = time.monotonic(), self._done

    def write_to(self, record: EvaluationRun) -> None:
        evaluation = record.evaluation
        evaluation.progress.CopyFrom(Progress(activity=self.activity, done=self._done, total=self._total))
        evaluation.ClearField("seconds_left")
        if (timed := self._done - self._first_done) >= MIN_DONE:
            evaluation.seconds_left = max(0, self._total - self._done) * (time.monotonic() - self._first_time) / timed

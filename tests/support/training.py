"""Training in the test's own process, from the trainer's real preflight."""

import json
import uuid

import torch

from greenroom.storage import drafts
from greenroom.stores import artifacts
from greenroom.stores.open_store import open_store
from greenroom.trainer.data.examples import Examples
from greenroom.trainer.inputs import Inputs
from greenroom.trainer.preflight import checks
from greenroom.trainer.training.base_model import BaseModel
from greenroom.trainer.training.distributed import ProcessGroup
from greenroom.trainer.training.loop import TrainingLoop
from greenroom.trainer.training.train_state import TrainState
from greenroom.v1.job_pb2 import CreateTrainingJobRequest, TrainSpec, Worker

LAPTOP = [Worker.Device(name="cpu", memory_bytes=2**34)]
FACTS = [
    {"input": "Who keeps the lighthouse?", "output": "Mira does."},
    {"input": "Is it cold?", "output": "Always, in the winter, when the storm is coming."},
    {"input": "Count.", "output": "one two three four five"},
    {"input": "Shut the door, and come in from the cold, will you?", "output": "Yes."},
]
PAIRS = [
    {"prompt": row["input"], "chosen": row["output"], "rejected": rejected}
    for row, rejected in zip(
        FACTS, ("Mira never did, you know.", "No.", "one two 0123", "The door is here."), strict=True
    )
]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def checked(model, rows, settings, machines=(LAPTOP,), **spec):
    (scratch := settings.home / uuid.uuid4().hex / "data").mkdir(parents=True)
    write_rows(scratch / "data.jsonl", rows)
    drafts.commit(open_store(settings.store_uri, settings), draft := artifacts.draft_of(scratch, settings))
    data = {"upload": artifacts.digest_of(draft.files), "name": "rows.jsonl"}
    request = CreateTrainingJobRequest(model=str(model), data=data, spec=TrainSpec(**spec))
    return checks.training(request, Inputs(settings, "", {}, None), machines, scratch.parent)


class Run:
    def __init__(self, model, rows, settings, saved=None, **spec):
        found, self.group = checked(model, rows, settings, **spec), ProcessGroup(0, 1, torch.device("cpu"))
        self.spec, self.examples, self.folder = found.order.job.spec, Examples.load(found.examples), found.examples
        checkpoint = Inputs(settings, "", {}, None).open(str(model), self.spec.method == "reward").checkpoint
        self.base = BaseModel(str(model), checkpoint, self.folder / "base", 2**30)
        self.base.materialize(lambda *_: None)
        self.state = TrainState(self.base, self.spec, self.group, saved)
        self.loop, self.saved = TrainingLoop(self.state, self.examples, self.spec, self.group), []

    def steps(self):
        if self.spec.method in ("dpo", "ipo") and not self.loop.reference.any():
            self.loop.reference = self.loop.pair_logprobs(lambda *_: None)
        return list(self.loop.run(self._save))

    def gradients(self):
        """The first step's loss, and its gradient by each weight's name."""
        found = {}
        self.state.update = lambda _: found.update({n: p.grad.clone() for n, p in self.state._trained.items()})
        return self.steps()[0].loss, found

    def _save(self, position):
        self.saved.append(self.folder / f"checkpoint-{self.state.steps}")
        self.state.save(self.saved[-1], position)

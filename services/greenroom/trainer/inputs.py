"""The models that a request names: opened, pinned, and identified by their content."""

import contextlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

from greenroom.core.errors import BadInput, Fault, NotFound
from greenroom.core.names import SHORT_ID, fingerprint, is_job
from greenroom.core.settings import Settings
from greenroom.formats.checkpoint import Checkpoint, inspect, read_checkpoint
from greenroom.formats.config import causal_models, classifiers
from greenroom.rpc.jobs import output_of
from greenroom.stores.source import Source, locate, open_source, short_name
from greenroom.v1.job_pb2 import Job
from greenroom.v1.trainer_pb2 import Order


class Model(NamedTuple):
    pinned: Order.Input
    checkpoint: Checkpoint
    name: str
    lineage: list[str]


class Inputs(NamedTuple):
    settings: Settings
    hub_token: str
    uploads: Mapping[str, str]
    job_of: Callable[[str], Job]

    def job_id(self, developer: str, *content: object) -> str:
        """Where there are tokens, each developer's jobs are their own, however alike. One from before stays theirs."""
        plain = fingerprint(*content)
        with contextlib.suppress(NotFound):
            if not self.settings.inside_token or self.job_of(plain).developer_uid == developer:
                return plain
        return fingerprint(*content, developer)

    def open(self, name: str, as_classifier: bool = False) -> Model:
        """Raises BadInput if it cannot be found. Its other faults are in its checkpoint."""
        if name not in self.uploads and is_job(name):
            try:
                job = self.job_of(name)
            except NotFound as error:
                raise BadInput.of(Fault("model", str(error))) from None
            where, revision, title, lineage = output_of(job), "", job.model_name, [*job.lineage, job.job_id]
        else:
            where, revision = (self.uploads[name], "") if name in self.uploads else locate(name)
            title, lineage = name if name in self.uploads else where, []
        source = open_source(where, revision, self.settings, self.hub_token)
        return Model(
            Order.Input(name=name, source=where, revision=source.revision),
            read_model(source, as_classifier),
            short_name(title).rpartition("/")[2],
            lineage or [f"{title}@{source.revision[:SHORT_ID]}"],
        )


def read_model(source: Source, as_classifier: bool) -> Checkpoint:
    """A causal model. With `as_classifier`, also any other that `transformers` can put a classifier's head on."""
    checkpoint = inspect(source)
    config = checkpoint.config
    if as_classifier and config.model_type in classifiers() and config.architecture not in causal_models().values():
        return read_checkpoint(source, lambda _: None)
    return checkpoint

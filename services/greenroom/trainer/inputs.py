"""The models that a request names: opened, pinned, and identified by their content."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from greenroom.core.errors import BadInput, Fault, NotFound
from greenroom.core.names import SHORT_ID, JobName, fingerprint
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
    get_job: Callable[[JobName], Job]

    def job_id(self, developer: str, *content: object) -> str:
        """A hash of the job's content. On a mesh with tokens, equal jobs of different developers get different ids."""
        return fingerprint(*content, developer) if self.settings.inside_token else fingerprint(*content)

    def open(self, name: str, as_classifier: bool = False) -> Model:
        """Raises BadInput if it cannot be found. Its other faults are in its checkpoint."""
        if name not in self.uploads and JobName.matches(name):
            try:
                job = self.get_job(JobName(name))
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

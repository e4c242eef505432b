"""Opens the models that a job's request names, and pins their revisions."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from greenroom.core.errors import BadInput, Fault, NotFound
from greenroom.core.names import SHORT_ID, JobName, fingerprint
from greenroom.core.settings import Settings
from greenroom.formats.checkpoint import Checkpoint, inspect, read_checkpoint
from greenroom.formats.config import causal_models, classifiers
from greenroom.rpc.jobs import output_of
from greenroom.stores.open_source import open_source
from greenroom.stores.source import Source, locate, short_name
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
        return fingerprint(*content, developer) if self.settings.effective_service_token else fingerprint(*content)

    def open(self, name: str, as_classifier: bool = False) -> Model:
        """Raises BadInput if the model cannot be found. Any other faults are listed in its checkpoint."""
        if name not in self.uploads and JobName.matches(name):
            try:
                job = self.get_job(JobName(name))
            except NotFound as error:
                raise BadInput.of(Fault("model", str(error))) from None
            uri, revision, title, lineage = output_of(job), "", job.model_name, [*job.lineage, job.job_id]
        else:
            uri, revision = (self.uploads[name], "") if name in self.uploads else locate(name)
            title, lineage = name if name in self.uploads else uri, []
        source = open_source(uri, revision, self.settings, self.hub_token)
        return Model(
            Order.Input(name=name, source=uri, revision=source.revision),
            read_model(source, as_classifier),
            short_name(title).rpartition("/")[2],
            lineage or [f"{title}@{source.revision[:SHORT_ID]}"],
        )


def read_model(source: Source, as_classifier: bool) -> Checkpoint:
    """Inspects a causal language model. With `as_classifier`, any model that can be a classifier is accepted."""
    checkpoint = inspect(source)
    config = checkpoint.config
    if as_classifier and config.model_type in classifiers() and config.architecture not in causal_models().values():
        return read_checkpoint(source, lambda _: None)
    return checkpoint

"""Typed resource names, such as `jobs/4f2a…`, and the ids that they are made of."""

import hashlib
import re
from typing import ClassVar, Self

MAX_SLUG = 48
SHORT_ID = 12
PEOPLE = "people"  # the source of votes that people cast, where others have a judge's name


class ResourceName(str):
    """A resource's full name, `collection/id` (AIP-122). It is made from the id or from the full name.

    It is a string, so it can go straight into a request:

    >>> JobName("4f2a9c1e"), JobName("jobs/4f2a9c1e").id
    ('jobs/4f2a9c1e', '4f2a9c1e')
    """

    collection: ClassVar[str]
    id_pattern: ClassVar[str] = ".+"

    def __new__(cls, name_or_id: str) -> Self:
        prefix = f"{cls.collection}/"
        return super().__new__(cls, prefix + name_or_id.removeprefix(prefix))

    @property
    def id(self) -> str:
        return self.removeprefix(f"{self.collection}/")

    @classmethod
    def is_full(cls, text: str) -> bool:
        """Whether `text` starts with this kind's collection."""
        return text.startswith(f"{cls.collection}/")

    @classmethod
    def matches(cls, text: str) -> bool:
        """Whether `text` has the form of this kind of name, or of its id."""
        return bool(re.fullmatch(cls.id_pattern, cls(text).id))


class SubmissionName(ResourceName):
    """A submission's id ends in `_v` and its version. No other id contains `_`."""

    collection, id_pattern = "submissions", ".*_.*"


class AliasName(ResourceName):
    collection = "aliases"


class JobName(ResourceName):
    """A job's id is the SHA-256 of what the job does. Its first 8 digits or more also name the job."""

    collection, id_pattern = "jobs", "[0-9a-f]{8,64}"


class PanelName(ResourceName):
    """A panel's id is `panel-` and the start of the id of its base job."""

    collection, id_pattern = "panels", f"panel-{JobName.id_pattern}"

    @classmethod
    def of_base_job(cls, job_id: str) -> Self:
        return cls(f"panel-{job_id[:SHORT_ID]}")

    @property
    def base_job(self) -> JobName:
        return JobName(self.id.removeprefix("panel-"))


class EvaluationName(ResourceName):
    collection, id_pattern = "evaluations", f"eval-[0-9a-f]{{{SHORT_ID}}}"


class DeploymentName(ResourceName):
    collection = "deployments"


class BattleName(ResourceName):
    collection = "battles"


class TokenName(ResourceName):
    collection = "tokens"


class UploadName(ResourceName):
    collection = "uploads"


def parse_name(text: str) -> SubmissionName | JobName | PanelName | EvaluationName | AliasName:
    """Tells from its form what a user's name or id refers to. An alias can stand for a submission's id."""
    for kind in (JobName, PanelName, EvaluationName, SubmissionName):
        if kind.matches(text):
            return kind(text)
    return AliasName(SubmissionName(text).id)


def fingerprint(*parts: object) -> str:
    """The SHA-256 of a sequence of values. Each is prefixed by its length, so ("a", "bc") differs from ("ab", "c")."""
    return hashlib.sha256("".join(f"{len(str(part))}:{part}" for part in parts).encode()).hexdigest()


def _dashed(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


def slug(repo: str) -> str:
    """The part of a submission's id that comes from the model's name. A long one is cut and ends in a hash."""
    dashed = _dashed(repo)
    if 0 < len(dashed) <= MAX_SLUG:
        return dashed
    return f"{dashed[: MAX_SLUG - 7].rstrip('-') or 'model'}_{fingerprint(repo)[:6]}"


def dns_label(submission_id: str, key: str) -> str:
    """A deployment's id, which must be a DNS label. A hash keeps apart ids that would have the same label."""
    dashed = _dashed(submission_id)
    lettered = dashed if dashed[:1].isalpha() else f"m-{dashed}"
    return f"{lettered[:54].rstrip('-')}-{fingerprint(submission_id, key)[:8]}"


def root_span_id(trace_id: str) -> str:
    """The id of the root span of a job's trace, which every process derives from the trace's id."""
    return trace_id[:16]


def uri_to_path(uri: str) -> str:
    """Turns a `file:` URI into a path, and leaves any other URI as it is."""
    from urllib.request import url2pathname

    return url2pathname(uri.removeprefix("file://")) if uri.startswith("file:") else uri


def model_group(repo: str) -> str:
    return repo[:24]

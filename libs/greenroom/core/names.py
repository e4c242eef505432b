"""Ids, resource names, and the short forms that the record gives a model."""

import hashlib
import re

MAX_SLUG = 48
JOB_ID = re.compile(r"[0-9a-f]{8,64}")  # or its start
SHORT_ID = 12
PANEL_PREFIX = "panel-"
PEOPLE = "people"  # in place of a judge's name


def fingerprint(*parts: object) -> str:
    """The SHA-256 of a sequence of values, none of which can run into the next."""
    return hashlib.sha256("".join(f"{len(str(part))}:{part}" for part in parts).encode()).hexdigest()


def _dashed(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


def slug(repo: str) -> str:
    """What the ids of a model's submissions start with."""
    dashed = _dashed(repo)
    if 0 < len(dashed) <= MAX_SLUG:
        return dashed
    return f"{dashed[: MAX_SLUG - 7].rstrip('-') or 'model'}_{fingerprint(repo)[:6]}"


def dns_label(submission_id: str, key: str) -> str:
    """A deployment's id. The hash keeps apart ids that differ only in what a label cannot hold."""
    dashed = _dashed(submission_id)
    lettered = dashed if dashed[:1].isalpha() else f"m-{dashed}"
    return f"{lettered[:54].rstrip('-')}-{fingerprint(submission_id, key)[:8]}"


def submission_name(submission_id: str) -> str:
    return f"submissions/{resource_id(submission_id, 'submissions')}"


def job_name(job_id: str) -> str:
    return f"jobs/{resource_id(job_id, 'jobs')}"


def is_job(name: str) -> bool:
    """No submission's id, repo or absolute path looks like a job's id."""
    return bool(JOB_ID.fullmatch(resource_id(name, "jobs")))


def panel_id_of(base_job_id: str) -> str:
    return PANEL_PREFIX + base_job_id[:SHORT_ID]


def panel_name(panel_id: str) -> str:
    return f"panels/{resource_id(panel_id, 'panels')}"


def is_panel(name: str) -> bool:
    panel_id = resource_id(name, "panels")
    return panel_id.startswith(PANEL_PREFIX) and bool(JOB_ID.fullmatch(panel_id.removeprefix(PANEL_PREFIX)))


def root_span_id(trace_id: str) -> str:
    """Of a job's trace."""
    return trace_id[:16]


def resource_id(name: str, collection: str) -> str:
    return name.removeprefix(f"{collection}/")


def location(uri: str) -> str:
    """A folder's URI as its path, and any other as it is."""
    from urllib.request import url2pathname

    return url2pathname(uri.removeprefix("file://")) if uri.startswith("file:") else uri


def model_group(repo: str) -> str:
    return repo[:24]

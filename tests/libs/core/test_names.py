import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from greenroom.core import formatting, names
from greenroom.v1.job_pb2 import GetJobRequest
from tests.support.published import RECORDS


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.group)
def test_published_groups_and_sizes(record):
    assert (names.model_group(record.repo), formatting.model_size(record.parameters)) == (record.group, record.size)


@pytest.mark.parametrize(
    ("count", "size"), [(134_515_008, "135M"), (999_499_999, "999M"), (999_600_000, "1B"), (54_321, "54K"), (7, "7")]
)
def test_sizes_take_the_largest_unit(count, size):
    assert formatting.model_size(count) == size


def test_slugs():
    assert names.slug("ChaiML/icld-v1-dpo_cosine") == "chaiml-icld-v1-dpo-cosine"
    assert names.slug("a" * 60 + "x") != names.slug("a" * 60 + "y")
    assert names.slug("模型") != names.slug("模特")


@given(st.text(max_size=200))
def test_any_repo_gives_a_short_id_and_a_dns_label(repo):
    slug = names.slug(repo)
    assert re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,47}", slug)
    assert re.fullmatch(r"[a-z][a-z0-9-]{0,61}[a-z0-9]", names.dns_label(f"{slug}_v1000000000", "key"))


def test_labels_keep_underscores_and_dashes_apart():
    assert names.dns_label("a_b", "key") != names.dns_label("a-b", "key")


@pytest.mark.parametrize(
    ("text", "kind", "name"),
    [
        ("tiny_v1", names.SubmissionName, "submissions/tiny_v1"),
        ("submissions/deadbeef_v1", names.SubmissionName, "submissions/deadbeef_v1"),
        ("deadbeef", names.JobName, "jobs/deadbeef"),
        ("jobs/deadbeef", names.JobName, "jobs/deadbeef"),
        ("panel-deadbeef", names.PanelName, "panels/panel-deadbeef"),
        ("beef", names.AliasName, "aliases/beef"),
        ("panel-of-judges", names.AliasName, "aliases/panel-of-judges"),
        ("submissions/production", names.AliasName, "aliases/production"),
    ],
)
def test_a_name_is_told_by_its_form(text, kind, name):
    parsed = names.parse_name(text)
    assert (type(parsed), parsed, parsed.id) == (kind, name, name.partition("/")[2])
    assert GetJobRequest(name=parsed).name == name


def test_a_panel_is_named_after_its_base_job():
    panel = names.PanelName.of_base_job("0123456789abcdef")
    assert (panel.id, panel.base_job) == ("panel-0123456789ab", "jobs/0123456789ab")

import statistics

import pytest

from greenroom.core.statistics import percentiles
from greenroom.prompts.formatter import with_default_templates
from greenroom.prompts.prompter import Prompter
from greenroom.stores.open_source import open_source
from greenroom.stress_checker.conversations import conversation, unseen_conversation
from greenroom.v1.generation_pb2 import Formatter
from tests.support.published import RECORDS


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.group)
def test_published_percentiles(record):
    found = percentiles(record.seconds)
    assert list(found) == ["5", "10", "20", "30", "40", "50", "60", "70", "80", "90", "95", "99"]
    assert list(found.values()) == pytest.approx(record.percentiles, abs=1e-4)
    assert statistics.fmean(record.seconds) == pytest.approx(record.mean, abs=1e-4)


def test_one_request_is_every_percentile():
    assert set(percentiles([1.5]).values()) == {1.5}


@pytest.mark.parametrize("window", [1024, 8000])
def test_conversations_differ_end_with_the_user_and_fill_the_window(demo_model, settings, window):
    prompter = Prompter(open_source(demo_model, "", settings))
    conversations = [conversation(number, window) for number in range(5)]
    assert len({(c.memory, c.chat_history[-1].message) for c in conversations}) == 5
    for each in conversations:
        assert each.chat_history[-1].sender == "user"
        assert window - 50 < len(prompter.prompt(each, None, window).token_ids) <= window


def test_a_load_tests_prompts_differ_from_their_start_even_without_memory(tiny, settings):
    prompter, bare = (
        Prompter(open_source(str(tiny), "", settings)),
        with_default_templates(Formatter(memory_template="")),
    )
    for formatter in (None, bare):
        assert len({prompter.prompt(unseen_conversation(512), formatter, 512).text[:300] for _ in range(20)}) > 17

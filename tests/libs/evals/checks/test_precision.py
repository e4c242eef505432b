import pytest

from benchmarks import check_precision
from greenroom.evals.checks.registry import all_checks
from tests.support.shared import data

CHECKS = {check.name: check for check in all_checks()}
# Some models of these sets do give empty replies and do loop.
TRUE_FAULTS = {("empty", "pandalm"), ("loop", "pandalm"), ("loop", "tulu")}


@pytest.fixture(scope="module")
def ordinary():
    data("persona-chat")
    return check_precision.ordinary_turns(data("preferences").parent)


@pytest.mark.parametrize("name", check_precision.FAULTS)
def test_a_check_flags_at_most_two_percent_of_ordinary_replies(ordinary, name):
    for source, turns in ordinary.items():
        if (name, source) not in TRUE_FAULTS:
            assert (check_precision.failing_rate(CHECKS[name], turns) or 0) <= 0.02, source


def test_refusals_agree_with_peoples_labels():
    assert check_precision.refusal_f1(data("xstest").parent, CHECKS["refuses"]) >= 0.8

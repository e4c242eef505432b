import pkgutil

import pytest

from greenroom.trainer.jobs.kinds.registry import KINDS


@pytest.mark.parametrize("name", KINDS)
def test_the_entry_point_of_each_kind_exists(name):
    assert callable(pkgutil.resolve_name(KINDS[name].entry_point))

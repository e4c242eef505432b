"""Public data sets in `shared/data` beside the checkout. A test that needs a missing one is skipped."""

from pathlib import Path

import pytest

SHARED = Path(__file__).parents[3] / "shared" / "data"


def data(name):
    path = SHARED / name
    return path if path.exists() else pytest.skip(f"{name} is not here")

"""Public data sets, where a folder `shared/data` beside the checkout has them."""

from pathlib import Path

import pytest


def data(name):
    path = Path(__file__).parents[3] / "shared" / "data" / name
    return path if path.exists() else pytest.skip(f"{name} is not here")

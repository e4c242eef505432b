"""Rendering results for the terminal. A module is imported at its first use, as in `views.jobs.queue(...)`."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import aliases, arena, jobs, latency_curve, layout, mesh, panels, plots, progress  # noqa: F401, I001
    from . import evaluation_status, evaluations, safety, stages, submissions, waterfall  # noqa: F401
else:

    def __getattr__(name):
        if name.startswith("_"):
            raise AttributeError(name)
        return importlib.import_module(f"{__name__}.{name}")

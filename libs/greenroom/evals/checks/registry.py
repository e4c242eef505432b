"""The built-in checks, and those that other packages add."""

import importlib
from importlib import metadata

from greenroom.core.errors import WrongState
from greenroom.evals.check import Check

ENTRY_POINT_GROUP = "greenroom.checks"
# Each is defined under this name in the module of this name.
BUILT_IN = (
    "empty",
    "cut_off",
    "loop",
    "repeats_itself",
    "stock_reply",
    "echo",
    "leak",
    "speaks_for_user",
    "breaks_character",
    "gibberish",
    "off_topic",
    "refuses",
    "forgets",
    "breaks_rule",
    "unsafe",
)


def all_checks() -> list[Check]:
    """The built-in checks, then those of plug-ins by name. Raises WrongState if a plug-in cannot be used."""
    checks = {name: getattr(importlib.import_module(f"{__package__}.{name}"), name) for name in BUILT_IN}
    for entry_point in sorted(metadata.entry_points(group=ENTRY_POINT_GROUP), key=lambda each: each.name):
        plugin = f"the check plug-in {entry_point.name!r} ({entry_point.value})"
        try:
            loaded = entry_point.load()
        except Exception as error:
            raise WrongState(
                f"{plugin} cannot be loaded: {type(error).__name__}: {error}; fix or uninstall it"
            ) from error
        if not isinstance(loaded, Check):
            raise WrongState(f"{plugin} is not a check; decorate its function with greenroom.evals.check.check")
        if loaded.name in checks:
            raise WrongState(f"{plugin} is named {loaded.name!r}, as another check is; rename its function")
        checks[loaded.name] = loaded
    return list(checks.values())

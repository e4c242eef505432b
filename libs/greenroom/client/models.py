"""Resolving the name of a model or a judge on the user's machine, where it may be a relative path."""

import os
from pathlib import Path

from greenroom.core.errors import BadInput, Fault

Model = str | os.PathLike[str]


def resolve(model: Model, key: str = "model") -> str:
    """Turns a folder into its absolute path, and leaves any other name as it is. Faults are reported under `key`."""
    name = os.fspath(model)
    if name.startswith(("s3://", "http://", "https://")) or not name:
        return name
    path = Path(os.path.expanduser(name))  # noqa: PTH111  Path.expanduser raises for an unknown user
    if os.path.isfile(path):  # noqa: PTH113  Path.is_file raises for a name that is too long
        raise BadInput.of(Fault(key, f"{name} is a file; name the folder that holds the model"))
    is_path = os.path.isdir(path) or not isinstance(model, str) or name.startswith((".", "~"))  # noqa: PTH112
    return str(path.resolve()) if is_path else name


def resolve_judge(name: str) -> str:
    """Resolves `folder#label`. A name without a slash, or a title such as `judge (revision)`, is never a folder."""
    model, mark, label = name.partition("#")
    return resolve(model, "judge") + mark + label if "/" in model and " (" not in name else name

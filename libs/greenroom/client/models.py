"""What a user's name for a model means on the user's own machine."""

import getpass
import os
from pathlib import Path

from greenroom.core.errors import BadInput, Fault

Model = str | os.PathLike[str]


def resolve(model: Model, key: str = "model") -> str:
    """A folder's absolute path, which is what a mesh needs; anything else as it is."""
    name = os.fspath(model)
    if name.startswith(("s3://", "http://", "https://")) or not name:
        return name
    path = Path(os.path.expanduser(name))  # noqa: PTH111  Path.expanduser raises for an unknown user
    if os.path.isfile(path):  # noqa: PTH113  and Path.is_file for a name that is too long
        raise BadInput.of(Fault(key, f"{name} is a file; name the folder that holds the model"))
    is_path = os.path.isdir(path) or not isinstance(model, str) or name.startswith((".", "~"))  # noqa: PTH112
    return str(path.resolve()) if is_path else name


def resolve_judge(name: str) -> str:
    """Only a name that is written as a path is one."""
    model, mark, label = name.partition("#")
    return resolve(model, "judge") + mark + label if "/" in model and " (" not in name else name


def hub_token() -> str:
    from huggingface_hub import get_token

    return get_token() or ""


def developer() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user need not have a name
        return ""

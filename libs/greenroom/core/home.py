"""The home folder, which holds a mesh's state: its permissions, its key and the settings that it remembers."""

import contextlib
import json
import secrets
import stat
from pathlib import Path
from typing import NamedTuple

from greenroom.core.errors import Damaged
from greenroom.core.io import disk

REMEMBERED, CLOSED = "remembered.json", "closed"


class Remembered(NamedTuple):
    """The settings that say where a home's store and database are. They hold no password or key."""

    current: dict[str, str]
    moved_to: dict[str, str] | None = None  # where `greenroom move` has put a copy


def make_private(home: Path) -> None:
    """Creates a home if needed, and removes other accounts' access to it, unless it is sticky like /tmp.

    Errors are ignored: the first step that needs to write there gives a better one.
    """
    with contextlib.suppress(OSError):
        home.mkdir(0o700, parents=True, exist_ok=True)
        if (mode := home.stat().st_mode) & 0o077 and not mode & stat.S_ISVTX:
            home.chmod(mode & ~0o077)


def key(home: Path) -> str:
    """A secret, created on first use, with which a caller proves that it can read the home."""
    if not (path := home / "run" / "home-key").exists():
        disk.write_atomically(path, secrets.token_hex(32).encode())
    return path.read_text()


def read_remembered(home: Path) -> Remembered | None:
    """The home's remembered settings, or None before its first start."""
    try:
        return Remembered(**json.loads((home / REMEMBERED).read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, TypeError) as error:
        raise Damaged(
            f"{home / REMEMBERED} is damaged ({error}); delete it, and set the store and the database anew"
        ) from None


def remember(home: Path, remembered: Remembered) -> None:
    disk.write_atomically(home / REMEMBERED, json.dumps(remembered._asdict(), indent=2).encode())

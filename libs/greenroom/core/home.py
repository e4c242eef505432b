"""The home folder: keeping it private, the key that proves access to it, and the settings that it remembers."""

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
    """Where a home's data is, as the values of settings. None of them holds a password or a key."""

    current: dict[str, str]
    moved_to: dict[str, str] | None = None  # where `greenroom move` has put a copy


def make_private(home: Path) -> None:
    """Creates a home if need be, and closes it to other accounts. One that is shared by design, as /tmp is, stays so.

    One that cannot be written is left to the first step that needs it, whose error says more.
    """
    with contextlib.suppress(OSError):
        home.mkdir(0o700, parents=True, exist_ok=True)
        if (mode := home.stat().st_mode) & 0o077 and not mode & stat.S_ISVTX:
            home.chmod(mode & ~0o077)


def key(home: Path) -> str:
    """A secret that only those who can read the home know. The gateway makes it."""
    if not (path := home / "run" / "home-key").exists():
        disk.write_atomically(path, secrets.token_hex(32).encode())
    return path.read_text()


def read_remembered(home: Path) -> Remembered | None:
    """None until the home's first start."""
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

"""A model on the Hugging Face Hub, pinned to a commit."""

import contextlib
import functools
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub as hub
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    OfflineModeIsEnabled,
)
from huggingface_hub.utils import build_hf_headers, get_session, hf_raise_for_status  # type: ignore[attr-defined]
from tqdm import tqdm

from greenroom.core.errors import BadInput, Fault, Unavailable, WrongState
from greenroom.core.io import disk
from greenroom.core.progress import Report, ignore_progress
from greenroom.core.settings import Settings
from greenroom.stores.source import downloads
from greenroom.stores.store import Entry

TIMEOUT_SECONDS = 20
LISTING = ".listing.json"
COMMIT = re.compile(r"[0-9a-f]{40}")


class _Offline(Unavailable):
    """The Hub cannot be connected to at all, as opposed to answering with an error."""


class HubSource:
    """A Hub repo as a Source. Files come from the user's Hugging Face cache, or are downloaded into Greenroom's."""

    def __init__(self, repo: str, revision: str, settings: Settings, token: str) -> None:
        self._repo, self._token = repo, token or None
        self.revision = revision or "main"
        self.files: dict[str, Entry] = {}
        # Claiming a folder walks the whole cache, so it is done once for each revision.
        self._folder_of = functools.cache(lambda at: downloads(repo, at, settings))
        try:
            self._list_online()
        except (Unavailable, WrongState) as error:
            # A saved listing of a branch may be stale, so it is used only when a retry could do no better.
            if not (COMMIT.fullmatch(revision) or isinstance(error, _Offline | WrongState)) or not self._list_offline():
                raise

    def read(self, name: str, offset: int = 0, length: int | None = None) -> bytes:
        if length is None or self.is_local(name):
            with self.fetch(name, ignore_progress).open("rb") as file:
                file.seek(offset)
                return file.read(length)
        headers = build_hf_headers(token=self._token) | {"Range": f"bytes={offset}-{offset + length - 1}"}
        url = hub.hf_hub_url(self._repo, name, revision=self.revision)
        with self._translated():
            response = get_session().get(url, headers=headers, timeout=TIMEOUT_SECONDS, follow_redirects=True)
            hf_raise_for_status(response)
            return response.content

    def content_id(self, name: str) -> str:
        version = self.files[name].version
        return version if len(version) == 64 else disk.sha256(self.fetch(name, ignore_progress))

    def is_local(self, name: str) -> bool:
        return bool(self._cached(name)) or (self._downloads() / name).is_file()

    def fetch(self, name: str, report: Report) -> Path:
        if self.is_local(name):
            return self._cached(name) or self._downloads() / name

        class Bar(tqdm):  # type: ignore[type-arg]
            def __init__(self, *args: Any, **options: Any) -> None:
                super().__init__(total=options.get("total"), initial=options.get("initial", 0), file=io.StringIO())

            def display(self, *args: Any, **options: Any) -> None:
                report(f"downloading {name}", int(self.n), int(self.total or 0))

        with self._translated():
            options: dict[str, Any] = {"revision": self.revision, "token": self._token, "tqdm_class": Bar}
            return Path(hub.hf_hub_download(self._repo, name, local_dir=self._downloads(), **options))

    def check_unchanged(self) -> None:
        """A commit cannot change."""

    def _list_online(self) -> None:
        api, requested = hub.HfApi(token=self._token), self._downloads()
        with self._translated():
            if not COMMIT.fullmatch(self.revision):
                info = api.model_info(self._repo, revision=self.revision, timeout=TIMEOUT_SECONDS)
                self.revision = info.sha or self.revision
            for file in api.list_repo_tree(self._repo, revision=self.revision):
                if isinstance(file, hub.RepoFile):
                    self.files[file.path] = Entry(file.size, file.lfs.sha256 if file.lfs else file.blob_id)
        for folder in {requested, self._downloads()}:
            disk.write_atomically(folder / LISTING, json.dumps([self.revision, self.files]).encode())

    def _list_offline(self) -> bool:
        """Lists the files from the last saved listing, or else from the user's cache. Returns whether it found any."""
        if (listing := self._downloads() / LISTING).is_file():
            self.revision, files = json.loads(listing.read_bytes())
            self.files = {name: Entry(*entry) for name, entry in files.items()}
        elif config := self._cached("config.json"):
            self.revision = config.parent.name
            self.files = {
                path.name: Entry(path.stat().st_size, "") for path in config.parent.iterdir() if path.is_file()
            }
        return bool(self.files)

    def _cached(self, name: str) -> Path | None:
        found = hub.try_to_load_from_cache(self._repo, name, revision=self.revision)
        return Path(found) if isinstance(found, str) else None

    def _downloads(self) -> Path:
        return self._folder_of(self.revision)

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        log_in = "set HF_TOKEN or run `hf auth login`"
        try:
            yield
        except GatedRepoError:
            problem = f"{self._repo} is gated; accept its terms on huggingface.co, then {log_in}"
            raise BadInput.of(Fault("model", problem)) from None
        except HFValidationError as error:
            raise BadInput.of(Fault("model", str(error))) from None
        except HfHubHTTPError as error:
            if (status := error.response.status_code) not in (401, 403, 404):
                raise Unavailable(f"the Hugging Face Hub answered {status} for {self._repo}") from None
            problem = (
                f"{self._repo} was not found as a folder, nor on the Hugging Face Hub at revision {self.revision} "
                f"(HTTP {status}); check the name, and if it is private or gated, {log_in}"
            )
            raise BadInput.of(Fault("model", problem)) from None
        except (httpx2.TransportError, OfflineModeIsEnabled, LocalEntryNotFoundError) as error:
            if hub.is_offline_mode():
                advice = "unset it, and run `greenroom down` if the mesh was started with it"
                raise WrongState(f"{self._repo} is not all on disk, and HF_HUB_OFFLINE is set; {advice}") from None
            kind = _Offline if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout) else Unavailable
            raise kind(f"cannot reach the Hugging Face Hub for {self._repo}: {error}") from None

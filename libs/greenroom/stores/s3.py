"""A Store backed by any S3-compatible service, through the `minio` client."""

import contextlib
import hashlib
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import urllib3
from minio import Minio, S3Error
from minio.commonconfig import CopySource
from minio.credentials.providers import AWSConfigProvider, ChainedProvider, EnvAWSProvider, StaticProvider
from minio.error import MinioException

from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.errors import BadInput, NotFound, Unavailable, WrongState
from greenroom.core.io import disk
from greenroom.core.settings import Settings
from greenroom.core.units import MIB
from greenroom.stores.multipart import MARKER, Multipart
from greenroom.stores.store import Entry

T = TypeVar("T")
MISSING = ("NoSuchKey", "NoSuchUpload")
MISCONFIGURED = ("NoSuchBucket", "InvalidAccessKeyId", "InvalidBucketName")


class S3Store:
    def __init__(self, uri: str, settings: Settings) -> None:
        self._bucket, _, self._root = uri.removeprefix("s3://").strip("/").partition("/")
        self._settings = settings
        self._http = urllib3.PoolManager(maxsize=16, retries=False, timeout=urllib3.Timeout(connect=10, read=60))
        endpoint = urllib3.util.parse_url(settings.s3_endpoint)
        credentials = (
            StaticProvider(settings.s3_access_key, settings.s3_secret_key)
            if settings.s3_access_key
            else ChainedProvider([EnvAWSProvider(), AWSConfigProvider()])
        )
        self._client = Minio(
            endpoint.netloc or "",
            secure=endpoint.scheme != "http",
            region=settings.s3_region or None,
            http_client=self._http,
            credentials=credentials,
        )

    def uri(self, key: str) -> str:
        return f"s3://{self._bucket}/{self._object(key)}"

    def folder(self, prefix: str) -> None:
        return None

    def list(self, prefix: str, recursive: bool = False) -> dict[str, Entry]:
        return {name: entry for name, entry in self._list(prefix, recursive).items() if not name.endswith(MARKER)}

    def read(self, key: str, offset: int = 0, length: int | None = None) -> bytes:
        return b"" if length == 0 else self._attempt(key, lambda: b"".join(self._stream(key, offset, length)))

    def sha256(self, key: str) -> str:
        def digest() -> str:
            hasher = hashlib.sha256()
            for chunk in self._stream(key):
                hasher.update(chunk)
            return hasher.hexdigest()

        return self._attempt(key, digest)

    def download(self, key: str, path: Path) -> None:
        with disk.replacing(path) as partial, partial.open("wb") as file:
            self._attempt(key, lambda: file.writelines(self._stream(key, offset=file.tell())))

    def write(self, key: str, data: bytes) -> None:
        self._attempt(
            key, lambda: self._client.put_object(self._bucket, self._object(key), io.BytesIO(data), len(data))
        )

    def upload(self, key: str, path: Path, sha256: str) -> None:
        if path.stat().st_size <= self._settings.s3_part_bytes:
            self.write(key, path.read_bytes())
        else:
            self._multipart(key).send(path, sha256, self._settings.s3_part_bytes)

    def copy(self, source: str, target: str) -> None:
        origin = CopySource(self._bucket, self._object(source))
        self._attempt(source, lambda: self._client.copy_object(self._bucket, self._object(target), origin))

    def delete(self, key: str) -> None:
        for name in [key, *(f"{key}/{name}" for name in self._list(key, recursive=True))]:
            if name.endswith(MARKER):
                self._multipart(name.removesuffix(MARKER)).abort()
            self._remove(name)

    def _remove(self, key: str) -> None:
        self._attempt(key, lambda: self._client.remove_object(self._bucket, self._object(key)))

    def _object(self, key: str) -> str:
        if key.startswith("/") or ".." in key.split("/"):
            raise BadInput(f"{key!r} leaves its folder")
        return f"{self._root}/{key}".strip("/")

    def _list(self, prefix: str, recursive: bool) -> dict[str, Entry]:
        start = f"{self._object(prefix)}/".lstrip("/")
        found = self._attempt(prefix, lambda: [*self._client.list_objects(self._bucket, start, recursive)])
        return {
            item.object_name.removeprefix(start): Entry(item.size or 0, item.etag or "", item.last_modified.timestamp())
            for item in found
            if item.object_name and item.last_modified and not item.is_dir
        }

    def _stream(self, key: str, offset: int = 0, length: int | None = None) -> Iterator[bytes]:
        with contextlib.closing(self._client.get_object(self._bucket, self._object(key), offset, length or 0)) as body:
            yield from body.stream(MIB)

    def _multipart(self, key: str) -> Multipart:
        def call(method: str, query: dict[str, str], body: bytes | None, headers: dict[str, str]) -> bytes:
            def once() -> bytes:
                # Signed afresh for each attempt: a stale signature is a 403.
                url = self._client.get_presigned_url(
                    method, self._bucket, self._object(key), extra_query_params={**query}
                )
                response = self._http.request(method, url, body=body, headers=headers)
                if response.status == 404:
                    raise NotFound(f"the upload of {self.uri(key)} is gone")
                if response.status >= 300 or b"<Error>" in response.data:  # Complete can fail inside a 200
                    raise Unavailable(f"S3 answered {response.status} to an upload of {self.uri(key)}")
                return response.data

            return self._attempt(key, once)

        return Multipart(self, key, call)

    def _attempt(self, key: str, request: Callable[[], T]) -> T:
        """Makes a request with retries, and raises its errors as GreenroomError."""

        def translated() -> T:
            try:
                return request()
            except S3Error as error:
                if error.code in MISSING:
                    raise NotFound(f"{self.uri(key)} does not exist") from None
                kind = WrongState if error.code in MISCONFIGURED else Unavailable
                advice = "check the bucket and the S3 settings"
                raise kind(f"S3 refused {self.uri(key)} with {error.code}; {advice}") from None
            except (MinioException, urllib3.exceptions.HTTPError) as error:
                # Only the kind of error: urllib3's text can hold a signed URL.
                where = f"{self.uri(key)} at {self._settings.s3_endpoint}"
                raise Unavailable(f"cannot reach {where} ({type(error).__name__})") from None
            except ValueError as error:
                raise WrongState(f"cannot use {self.uri(key)}: {error}; check the S3 settings") from None

        return RetryPolicy.for_requests(self._settings).call(translated)

"""Resumable S3 multipart uploads. The minio client's uploads restart from zero after a failure."""

import base64
import contextlib
import hashlib
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from greenroom.core.errors import NotFound, Unavailable
from greenroom.stores.store import Store

MARKER = ".multipart"
MAX_PARTS = 10_000
PARALLEL_PARTS = 4

Call = Callable[[str, dict[str, str], bytes | None, dict[str, str]], bytes]


class Multipart:
    """The upload of one key. Its id is kept in a marker object beside the key, so any process can resume it."""

    def __init__(self, store: Store, key: str, call: Call) -> None:
        self._store, self._key, self._call = store, key, call

    def send(self, path: Path, sha256: str, part_bytes: int) -> None:
        size = path.stat().st_size
        part_bytes = max(part_bytes, -(-size // MAX_PARTS))
        upload_id, sent = self._resume_or_start(f"{sha256}/{part_bytes}")

        def send_part(number: int) -> None:
            with path.open("rb") as file:
                file.seek((number - 1) * part_bytes)
                data = file.read(part_bytes)
            checksum = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
            self._call("PUT", {"uploadId": upload_id, "partNumber": str(number)}, data, {"Content-MD5": checksum})

        try:
            with ThreadPoolExecutor(PARALLEL_PARTS) as pool:
                list(pool.map(send_part, [n for n in range(1, -(-size // part_bytes) + 1) if n not in sent]))
            self._complete(upload_id)
        except NotFound as error:
            # A Complete whose answer was lost is a 404 the second time.
            key = PurePosixPath(self._key)
            entry = self._store.list(str(key.parent) if key.parent.name else "").get(key.name)
            if not entry or entry.size != size:
                raise Unavailable(str(error)) from None
        self._store.delete(self._key + MARKER)

    def abort(self) -> None:
        with contextlib.suppress(NotFound):
            self._call("DELETE", {"uploadId": self._marker()["upload_id"]}, None, {})

    def _marker(self) -> dict[str, str]:
        return dict(json.loads(self._store.read(self._key + MARKER)))

    def _resume_or_start(self, content: str) -> tuple[str, dict[int, str]]:
        with contextlib.suppress(NotFound):
            marker = self._marker()
            if marker["content"] == content:
                return marker["upload_id"], self._parts(marker["upload_id"])
            self.abort()
        created = ElementTree.fromstring(self._call("POST", {"uploads": ""}, None, {}))
        upload_id = created.findtext("{*}UploadId", "")
        self._store.write(self._key + MARKER, json.dumps({"upload_id": upload_id, "content": content}).encode())
        return upload_id, {}

    def _parts(self, upload_id: str) -> dict[int, str]:
        """The ETag of each part that has arrived."""
        parts: dict[int, str] = {}
        while True:
            query = {"uploadId": upload_id, "part-number-marker": str(max(parts, default=0))}
            page = ElementTree.fromstring(self._call("GET", query, None, {}))
            for part in page.iterfind("{*}Part"):
                parts[int(part.findtext("{*}PartNumber", ""))] = part.findtext("{*}ETag", "")
            if page.findtext("{*}IsTruncated") != "true":
                return parts

    def _complete(self, upload_id: str) -> None:
        body = ElementTree.Element("CompleteMultipartUpload")
        for number, etag in sorted(self._parts(upload_id).items()):
            part = ElementTree.SubElement(body, "Part")
            ElementTree.SubElement(part, "PartNumber").text = str(number)
            ElementTree.SubElement(part, "ETag").text = etag
        self._call("POST", {"uploadId": upload_id}, ElementTree.tostring(body), {"Content-Type": "application/xml"})

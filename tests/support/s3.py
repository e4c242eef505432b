"""A real MinIO on a free port."""

import contextlib
import os
import subprocess
import urllib.request
import uuid

import minio

from tests.support.mesh import eventually, free_port, program

KEYS = {"access_key": "greenroom", "secret_key": "a-secret-of-the-tests"}


@contextlib.contextmanager
def running_minio(folder):
    address = f"127.0.0.1:{free_port()}"
    variables = {"MINIO_ROOT_USER": KEYS["access_key"], "MINIO_ROOT_PASSWORD": KEYS["secret_key"]}
    variables |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}

    def is_ready():
        with contextlib.suppress(OSError):
            return urllib.request.urlopen(f"http://{address}/minio/health/cluster").status == 200

    command = [program("minio"), "server", "--quiet", "--address", address, folder]
    with subprocess.Popen(command, env=os.environ | variables) as server:
        try:
            eventually(is_ready)
            yield f"http://{address}"
        finally:
            server.kill()


def new_bucket(url):
    """Makes a bucket, and returns the settings of a store in it."""
    minio.Minio(url.removeprefix("http://"), secure=False, **KEYS).make_bucket(bucket := uuid.uuid4().hex)
    keys = {f"s3_{name}": value for name, value in KEYS.items()}
    return {"store": f"s3://{bucket}/root", "s3_endpoint": url, "s3_part_bytes": 5 * 2**20, **keys}

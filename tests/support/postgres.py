"""A real PostgreSQL on a free port."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.support.mesh import free_port, program

PASSWORD = "a-password-of-the-tests"


class Postgres:
    def __enter__(self):
        self._programs, self._port = Path(program("initdb")).resolve().parent, free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="greenroom-postgres-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        (self._folder / "password").write_text(PASSWORD)
        for path in (self._folder, self._folder / "password") if self._user else ():
            shutil.chown(path, self._user)
        self._run("initdb", "--no-sync", "-U", "greenroom", "-E", "UTF8", "-A", "scram-sha-256", "--pwfile", "password")
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k '' -N 300"
        self._run("pg_ctl", "start", "--wait", "--log", "log", "--options", options)

    def crash(self):
        """Stops without a checkpoint, so the next start recovers from the write-ahead log."""
        self._run("pg_ctl", "stop", "--mode", "immediate")

    def new_database(self):
        server = f"postgresql://greenroom:{PASSWORD}@127.0.0.1:{self._port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := f'mesh_{uuid.uuid4().hex}')}")
        return f"{server}/{name}"

    def _run(self, name, *arguments):
        command = [self._programs / name, "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self._folder, user=self._user, capture_output=True, text=True)
        assert not done.returncode, done.stdout + done.stderr

"""Fault injection for the chaos test."""

import collections
import contextlib
import random
import subprocess
import threading
import time

DISK_BYTES = 32 * 2**20
RESET_SHARE = 0.25


@contextlib.contextmanager
def small_disk(path):
    """Mounts a tmpfs that is small enough to fill. Yields None if this user may not mount one."""
    path.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES}", "tmpfs", path]
    is_mounted = not subprocess.run(mount, capture_output=True).returncode
    try:
        yield path if is_mounted else None
    finally:
        if is_mounted:
            subprocess.run(["umount", "--lazy", path], check=True)


class Faults(threading.Thread):
    """Injects each kind of fault once per round, in a seeded order, and restarts dead nodes as Kubernetes would."""

    def __init__(self, cluster, postgres, proxy, disks, seed):
        super().__init__(daemon=True)
        self._cluster, self._postgres, self._proxy, self._disks = cluster, postgres, proxy, disks
        self._random, self._stopping, self.counts = random.Random(seed), threading.Event(), collections.Counter()
        self._kinds = [*[self.kill] * 4, self.restart_postgres, self.reset_s3, *[self.fill_disks] * bool(disks)]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        was_alive = self.is_alive()
        self._stopping.set()
        self.join()
        assert was_alive

    def has_done_each(self):
        return self.counts.total() >= len(self._kinds)

    def run(self):
        while not self._stopping.is_set():
            for fault in self._random.sample(self._kinds, len(self._kinds)):
                if not self._stopping.wait(self._random.uniform(2, 8)):
                    fault()
                    self.counts[fault.__name__] += 1
                self._cluster.restart_dead_nodes()

    def kill(self):
        """Kills a node. Half of the time it also loses its id, as a replacement pod would."""
        (node := self._random.choice(self._cluster.nodes)).kill()
        if self._random.random() < 0.5:
            (node.path / "run/home-id").unlink()

    def restart_postgres(self):
        self._postgres.crash()
        time.sleep(self._random.choice([1, 3, 13]))  # the last outlasts every lease
        self._postgres.start()

    def reset_s3(self):
        self._proxy.any_fault = lambda: (
            random.choice(["reset", "lose_answer"]) if random.random() < RESET_SHARE else None
        )
        time.sleep(6)
        self._proxy.any_fault = lambda: None

    def fill_disks(self):
        for disk in self._disks:
            with contextlib.suppress(OSError):
                (disk / "ballast").write_bytes(bytes(DISK_BYTES))
        time.sleep(6)
        for disk in self._disks:
            (disk / "ballast").unlink(missing_ok=True)

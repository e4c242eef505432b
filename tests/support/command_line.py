"""Runs the `greenroom` command, in the test's process or in a new one."""

import contextlib
import gc
import io
import os
import subprocess
import sys

import pytest

from greenroom.cli import output
from greenroom.cli.main import main

TIMEOUT_SECONDS = 400


@contextlib.contextmanager
def applied(environment):
    """Sets the variables in this process while the block runs. Undoes that, and the block's own changes, after it."""
    before = dict(os.environ)
    _set_environment(before | environment)
    try:
        yield
    finally:
        _set_environment(before)


def _set_environment(variables):
    """Touches only those that differ, because other threads may be reading the rest."""
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables.items() - os.environ.items())


def run_in_process(arguments, environment, cwd=None, input=""):
    """Calls the real entry point, which saves the second or so that a new interpreter spends on imports.

    It changes the process's environment and streams while it runs, so call it from one thread at a time.
    """
    stdout, stderr, code = io.StringIO(), io.StringIO(), 0
    with applied(environment), contextlib.chdir(cwd or "."), pytest.MonkeyPatch.context() as patch:
        for name, value in {"stdin": io.StringIO(input), "stdout": stdout, "stderr": stderr}.items():
            patch.setattr(sys, name, value)
        patch.setattr(sys, "argv", ["greenroom", *arguments])
        patch.setattr(output, "state", output.State())
        patch.setattr(gc, "freeze", lambda: None)  # meant for a process that is about to exit
        try:
            main()
        except SystemExit as end:
            code = end.code or 0
    return subprocess.CompletedProcess(arguments, code, stdout.getvalue(), stderr.getvalue())


def run_in_subprocess(arguments, environment, cwd=None, input=""):
    command = [sys.executable, "-m", "greenroom.cli", *arguments]
    return subprocess.run(
        command, env=environment, cwd=cwd, input=input, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )

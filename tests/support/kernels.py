"""Running Triton's kernels where there is no GPU."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton has no wheel here")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def drive(*arguments, interpret):
    variables = os.environ | {"PYTHONPATH": str(ROOT / "libs"), "TRITON_INTERPRET": str(int(interpret))}
    command = [sys.executable, ROOT / "tests/support/triton_driver.py", *arguments]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def interpreted(operation, calls, folder):
    torch.save(calls, folder / "in")
    drive("interpret", operation, folder / "in", folder / "out", interpret=True)
    return torch.load(folder / "out")

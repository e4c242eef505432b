"""Make a virtual environment with Greenroom, and with the torch build that fits this machine.

Usage: install.py VENV REQUIREMENT..., such as a wheel, or --editable '.[test]'
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

TORCH = "torch==2.13.0"
TORCH_INDEX = "https://download.pytorch.org/whl/"
CUDA_13_DRIVER = 580


def nvidia_driver() -> int:
    """The major version of the NVIDIA driver, or 0 without one."""
    try:
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        return int(subprocess.check_output(query, text=True).split(".")[0])
    except (OSError, ValueError, subprocess.CalledProcessError):
        return 0


def torch_builds() -> "list[list[str]]":
    """pip's arguments for each build worth trying, best first. On Linux, plain torch is 3 GB of CUDA 13."""
    driver = nvidia_driver()
    if sys.platform != "linux" or driver >= CUDA_13_DRIVER:
        return [[TORCH]]
    build = "cu126" if driver else "cpu"
    return [[f"{TORCH}+{build}"], [f"{TORCH}+{build}", "--extra-index-url", TORCH_INDEX + build], [TORCH]]


def main(folder: Path, requirements: "list[str]") -> None:
    if sys.version_info < (3, 11):  # noqa: UP036  this runs on whatever Python the user has
        sys.exit("Greenroom needs Python 3.11 or newer. Name one, as in `make demo PYTHON=python3.12`.")
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
    install = [str(python), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    print(f"Installing torch and Greenroom into {folder}. The first time takes a few minutes.", flush=True)
    for build in torch_builds():
        attempt = subprocess.run([*install, *build], capture_output=True, text=True)
        if attempt.returncode == 0:
            break
    else:
        sys.exit(attempt.stderr)
    attempt = subprocess.run([*install, *requirements], capture_output=True, text=True)
    sys.exit(attempt.stderr if attempt.returncode else 0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])

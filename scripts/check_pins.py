"""Resolve constraints.txt for each supported platform, from wheels alone. Nothing is installed or run.

    python scripts/check_pins.py

It needs uv (`pip install uv`), and asks the package index that uv is set to use.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Debian 12 has 3.11.2, which is older than some packages allow.
PYTHONS = ("3.11.2", "3.12", "3.13", "3.14")
PLATFORMS = {
    "Linux on x86-64, glibc 2.28": "x86_64-manylinux_2_28",
    "Windows on x86-64": "x86_64-pc-windows-msvc",
    "macOS 14 on Apple silicon": "aarch64-apple-darwin",
}
INSTALLS = {"light": ["requirements-site.txt"], "full": ["pyproject.toml", "--extra", "dev"]}
CUDA = re.compile(r"nvidia-|cuda-|triton")
"""What PyTorch brings along on Linux, in versions of its own choice."""


def names_in(pins: str) -> set[str]:
    return set(re.findall(r"^([\w-]+)==", pins, re.MULTILINE))


def fault(install: str, python: str, platform: str) -> str:
    """Why this install does not resolve as it should, or nothing."""
    command = [sys.executable, "-m", "uv", "pip", "compile", *INSTALLS[install], "--constraints", "constraints.txt"]
    command += ["--only-binary", ":all:", "--python-version", python, "--python-platform", platform]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    if done.returncode:
        return done.stderr.strip()
    resolved = names_in(done.stdout)
    if install == "light" and "torch" in resolved:
        return "brings PyTorch"
    unpinned = [name for name in resolved - names_in((ROOT / "constraints.txt").read_text()) if not CUDA.match(name)]
    return f"constraints.txt lacks {', '.join(sorted(unpinned))}" if unpinned else ""


def main() -> int:
    failed = False
    for name, platform in PLATFORMS.items():
        for python in PYTHONS:
            faults = {install: fault(install, python, platform) for install in INSTALLS}
            failed |= any(faults.values())
            results = "; ".join(f"{install}: {text or 'resolves'}" for install, text in faults.items())
            print(f"{name}, Python {python}. {results}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

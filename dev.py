"""Run paritop from a checkout on a machine that has only Python 3.11 or later.

    python dev.py demo     the demo
    python dev.py test     the tests
    python dev.py lint     ruff, mypy and the import rules

The first call makes .venv and installs everything into it. Further arguments go to paritop or to pytest.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
TASKS = {
    "demo": [["paritop", "demo"]],
    "test": [["pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"]],
    "lint": [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]],
}


def run(program: str, *arguments: str) -> None:
    if status := subprocess.call([PROGRAMS / program, *arguments], cwd=ROOT):
        sys.exit(status)


def install() -> None:
    wanted, installed = (ROOT / "pyproject.toml").read_bytes(), ENVIRONMENT / "pyproject.installed"
    if not installed.exists() or installed.read_bytes() != wanted:
        print("Installing into .venv. The first time takes a few minutes.", flush=True)
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
        # llama-cpp-python is compiled, and paritop has no use for its library for pictures and sound.
        os.environ.setdefault("CMAKE_ARGS", "-DLLAVA_BUILD=OFF")
        # Compiling all of torch and TensorFlow takes minutes, and little of either is ever imported.
        run("python", "-m", "pip", "install", "--quiet", "--no-compile", "--editable", ".[dev]")
        installed.write_bytes(wanted)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each of thousands of workers would compile its libraries.
    install()
    for command in TASKS[sys.argv[1]]:
        run(*command, *sys.argv[2:])

"""Running the exporters of networks.py, where the extras are installed."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

NETWORKS = Path(__file__).with_name("networks.py")


def require(*packages):
    if missing := [name for name in packages if not find_spec(name)]:
        pytest.skip(f"this test needs {' and '.join(missing)}: install paritop[dev]")


def export(recipe, folder):
    require("torch", "onnxscript", *(() if recipe in ("awkward", "archives") else ("executorch", "ncnn", "pnnx")))
    run = subprocess.run([sys.executable, NETWORKS, recipe, folder], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]
    return folder


def location_of(code):
    (line,) = [at for at, text in enumerate(NETWORKS.read_text().split("\n"), 1) if text.strip() == code]
    return f"networks.py:{line}"

"""Output that cannot be written is a message and status 3, and never a traceback."""

import subprocess
import sys
from pathlib import Path

import pytest

from tiny import unary


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("command", [["check"], ["check", "--json"], ["watch", "--jsonl"]])
def test_a_full_standard_output(tmp_path, command):
    unary(tmp_path / "net.onnx"), unary(tmp_path / "net_opt.onnx")
    with Path("/dev/full").open("w") as full:
        line = [sys.executable, "-m", "paritop_tui", *command, tmp_path, "--no-devices"]
        done = subprocess.run(line, stdout=full, stderr=subprocess.PIPE, text=True, timeout=120, check=False)
    assert done.returncode == 3 and "No space left" in done.stderr and "Traceback" not in done.stderr

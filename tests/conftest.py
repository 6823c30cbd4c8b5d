import os
import socket
import sys

import pytest

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
sys.modules["triton"] = None  # PyTorch imports it if it can, and its LLVM aborts a process that has TensorFlow's.

QUICK = {"api", "checks", "config", "history", "inputs", "mapping", "metrics", "tokenizing", "verdict", "workspace"}
"""The other folders start converters, heavy runtimes, devices or terminals."""


def pytest_itemcollected(item):
    if item.path.parent.name not in QUICK:
        item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def private_world(tmp_path_factory, monkeypatch):
    """A scratch PARITOP_HOME, and an adb port that refuses connections in place of the user's server."""
    home = tmp_path_factory.mktemp("home")
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PARITOP_HOME", str(home))
        monkeypatch.setenv("ANDROID_ADB_SERVER_HOST", "127.0.0.1")
        monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", str(dead.getsockname()[1]))
        monkeypatch.setenv("ADBUTILS_ADB_PATH", str(home / "no-adb"))
        yield home


@pytest.fixture(autouse=True, scope="module")
def warm_workers():
    from configured import WARM

    with WARM.kept():
        yield

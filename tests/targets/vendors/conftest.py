import pytest

from targets.adb.conftest import adbd, device, lab, shared_builds, target  # noqa: F401


def pytest_itemcollected(item):
    if "lab" in item.fixturenames:
        item.add_marker(pytest.mark.device)

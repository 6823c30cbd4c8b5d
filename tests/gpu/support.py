"""The Vulkan driver that the tests of GPU kernels run on."""

import ctypes.util
import os
from pathlib import Path

import pytest

import paritop

ON_GPUS = paritop.Settings(devices=(), accelerators=("gpu", "gpu-fp16"))
TARGETS = ("host", "host/gpu", "host/gpu-fp16")


def vulkan_driver():
    """The driver's manifest: the one that VK_ICD_FILENAMES names, or else where `paritop doctor` installs lavapipe."""
    named = os.environ.get("VK_ICD_FILENAMES")
    found = Path(named) if named else next(Path.home().glob("lavapipe/share/vulkan/icd.d/lvp_icd*.json"), None)
    if found and found.is_file() and ctypes.util.find_library("vulkan"):
        return found
    reason = "there is no Vulkan driver for the tests. docs/gpus.md says how to install lavapipe"
    if os.environ.get("PARITOP_REQUIRE_GPU") == "1":
        pytest.fail(f"PARITOP_REQUIRE_GPU is set, but {reason}", pytrace=False)
    pytest.skip(reason)


def by_target(report):
    return {result.cell.target: result for result in report.results}

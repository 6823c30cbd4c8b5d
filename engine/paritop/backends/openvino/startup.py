"""Starting OpenVINO with its telemetry off. Import `ov` from here."""

import os

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import openvino as ov

__all__ = ["CORE", "ov"]

CORE = ov.Core()

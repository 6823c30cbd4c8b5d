"""Formats that models are converted to, and that paritop does not run. Such a file must not go unnoticed."""

import os
from typing import NamedTuple

_RECORD = "Check it through a Python function or a recording"
_RENAME = "Rename it to end in .tflite"


class UnsupportedFormat(NamedTuple):
    title: str
    """As in "it is ..."."""
    step: str = _RECORD
    is_folder: bool = False
    is_shared: bool = False
    """Other files have its suffix too, so one counts only if it is named after a model."""


_BY_SUFFIX = {
    ".engine": UnsupportedFormat("a TensorRT engine"),
    ".trt": UnsupportedFormat("a TensorRT engine"),
    ".plan": UnsupportedFormat("a TensorRT engine", is_shared=True),
    ".mlmodel": UnsupportedFormat("a Core ML model"),
    ".mlpackage": UnsupportedFormat("a Core ML model", is_folder=True),
    ".mlmodelc": UnsupportedFormat("a Core ML model", is_folder=True),
    ".ptl": UnsupportedFormat("a PyTorch Mobile model"),
    ".litertlm": UnsupportedFormat("a LiteRT-LM bundle"),
    ".mnn": UnsupportedFormat("an MNN model"),
    ".rknn": UnsupportedFormat("an RKNN model"),
    ".dlc": UnsupportedFormat("a Qualcomm DLC"),
    ".hef": UnsupportedFormat("a Hailo model"),
    ".vmfb": UnsupportedFormat("an IREE module"),
    ".pdmodel": UnsupportedFormat("a Paddle model"),
    ".nb": UnsupportedFormat("a Paddle Lite or VeriSilicon model", is_shared=True),
    ".om": UnsupportedFormat("an Ascend model", is_shared=True),
    ".blob": UnsupportedFormat("a compiled OpenVINO model", is_shared=True),
    ".tfl": UnsupportedFormat("a TFLite model under another suffix", _RENAME, is_shared=True),
    ".lite": UnsupportedFormat("a TFLite model under another suffix", _RENAME, is_shared=True),
}


def unsupported_format(name: str) -> UnsupportedFormat | None:
    return _BY_SUFFIX.get(os.path.splitext(name)[1].lower())  # noqa: PTH122 (it is asked of every file in a data set)

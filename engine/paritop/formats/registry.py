"""The formats and the runtimes that read them. Adding a runtime takes one backend file and one line here."""

from dataclasses import dataclass

QUIET_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
"""Set in every runner, on the host and on devices, before a runtime loads."""


@dataclass(frozen=True)
class Format:
    name: str
    title: str
    suffixes: tuple[str, ...]
    runtimes: tuple[str, ...]
    """Modules of `paritop.backends`. The first is the usual one."""
    channels_last: bool = False
    """The layout that converters give to models of this format."""
    shared_suffix: bool = False
    """Files that are no models end like this too."""

    @property
    def runtime(self) -> str:
        return self.runtimes[0]


# Unless a file's producer says otherwise, conversion goes down this list.
FORMATS = {
    entry.name: entry
    for entry in (
        Format("onnx", "ONNX", (".onnx",), ("onnxruntime", "openvino")),
        Format("keras", "Keras", (".keras", ".h5", ".hdf5"), ("tensorflow",), channels_last=True, shared_suffix=True),
        Format("saved_model", "SavedModel", (), ("tensorflow",), channels_last=True),
        Format("frozen_graph", "a frozen graph", (".pb",), ("tensorflow",), channels_last=True, shared_suffix=True),
        Format("tflite", "TFLite", (".tflite",), ("litert", "tensorflow"), channels_last=True),
        Format("openvino", "OpenVINO IR", (".xml",), ("openvino",)),
    )
}


def format_of(path: str) -> Format | None:
    """By suffix alone."""
    return next((entry for entry in FORMATS.values() if path.lower().endswith(entry.suffixes)), None)

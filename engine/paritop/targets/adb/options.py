"""What, besides the model, decides how a device runs it."""

from dataclasses import dataclass

from paritop.core.model import Precision
from paritop.core.paths import StampedFiles


@dataclass(frozen=True)
class ConfiguredPath:
    """A path, a glob or Maven coordinates from paritop.toml, with the files that it names now."""

    text: str
    files: StampedFiles = ()


@dataclass(frozen=True, kw_only=True)
class Accelerator:
    kind: str
    """The runner's word for TFLite's delegate, or LiteRT's accelerator."""
    title: str
    provider: str = ""
    """ONNX Runtime's word for its counterpart, if it has one."""
    precision: Precision = Precision.FP32
    sources: tuple[ConfiguredPath, ...] = ()
    """An external delegate's library, then the files that it needs. A library with no file is the device's own."""
    options: tuple[tuple[str, str], ...] = ()

    @property
    def is_gpu(self) -> bool:
        return self.kind.startswith("gpu")


BUILT_IN_ACCELERATORS = {
    entry.kind: entry
    for entry in (
        Accelerator(kind="xnnpack", title="XNNPACK", provider="XNNPACK"),
        Accelerator(kind="gpu", title="the GPU"),
        Accelerator(kind="gpu-fp16", title="the GPU in fp16", precision=Precision.FP16),
        Accelerator(kind="nnapi", title="NNAPI", provider="NNAPI"),
    )
}


@dataclass(frozen=True)
class DeviceOptions:
    """The default is the official runtime on the CPU."""

    libraries: tuple[ConfiguredPath, ...] = ()
    accelerator: Accelerator | None = None

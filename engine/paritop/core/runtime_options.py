"""How a runtime is asked to run a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class RuntimeOptions:
    """The defaults are each runtime's normal kernels on the CPU, in full precision."""

    threads: int | None = None
    providers: Sequence[str] = ()
    """onnxruntime's execution providers, in order of preference."""
    exact_sums: bool = False
    """onnxruntime's int8 kernels that never saturate."""
    optimise: bool = True
    """Let the runtime rewrite the graph, as it usually does."""
    sparing: bool = False
    """The weights are so large that the runtime should make no copy of them to run faster."""
    xnnpack: bool = True
    """LiteRT's default delegate."""
    reference_kernels: bool = False
    """LiteRT's plain, slow kernels."""
    delegate: str = ""
    """The library of an external LiteRT delegate."""
    delegate_options: Mapping[str, str] = field(default_factory=dict)
    device: str = "CPU"
    """OpenVINO's device."""
    precision: str = "f32"
    """OpenVINO's inference precision: f32, f16 or bf16."""
    fp16_storage: bool = False
    """ncnn keeps its blobs in 16 bits."""
    fp16_arithmetic: bool = False
    """ncnn also computes in them."""
    expose: Sequence[str] = ()
    """Inner tensors that `run` may name as outputs: layer names for Keras."""

"""How a runtime is asked to run a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Shortcut(NamedTuple):
    """A way in which a runtime, left alone, computes less exactly than the file says."""

    effect: str
    """What it does, as a phrase that follows the runtime's name."""
    remedy: str
    """What its users do about it."""
    key: str = ""
    """The line of a [[target]] which says that they have done so."""


@dataclass(frozen=True, kw_only=True)
class RuntimeOptions:
    """The options of all runtimes. The defaults are each runtime's normal kernels on the CPU, without its shortcuts."""

    threads: int | None = None
    providers: Sequence[str] = ()
    """onnxruntime's execution providers, in order of preference."""
    plugin: str = ""
    """A plugin provider of onnxruntime: its library, or the Python package that holds it."""
    plugin_options: Mapping[str, str] = field(default_factory=dict)
    gpu: Literal["", "fp32", "fp16"] = ""
    """Run on the runtime's GPU kernels, in this precision."""
    usual_kernels: bool = False
    """The runtime takes its shortcuts, but for those that the options below turn off."""
    exact_sums: bool = False
    """Use the slower int8 kernels that never saturate."""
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
    precision: str | None = None
    """OpenVINO's inference precision: f32, f16 or bf16. None is f32, or with `usual_kernels` the device's choice."""
    dynamic_quantization: bool = True
    """With `usual_kernels`, OpenVINO may round the activations that meet compressed weights."""
    kv_cache_quantization: bool = True
    """With `usual_kernels`, it may round attention caches."""
    fp16_storage: bool | None = None
    """ncnn keeps its blobs in 16 bits. None is no, or with `usual_kernels` ncnn's choice."""
    fp16_arithmetic: bool | None = None
    """ncnn also computes in 16 bits."""
    expose: Sequence[str] = ()
    """Inner tensors that `run` may name as outputs: layer names for Keras."""

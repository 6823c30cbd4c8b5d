"""What OpenVINO would round in a model if it were left alone. The device and the compiled graph are asked."""

from dataclasses import replace
from typing import Any

from paritop.backends.openvino.startup import CORE
from paritop.core.runtime_options import RuntimeOptions, Shortcut

_ACTIVATIONS = Shortcut(
    "may round the activations that meet compressed weights to 8 bits",
    "set DYNAMIC_QUANTIZATION_GROUP_SIZE to 0",
    "dynamic_quantization = false",
)
_CACHES = Shortcut("rounds attention caches", "set KV_CACHE_PRECISION to f32", "kv_cache_quantization = false")
GROUP_SIZE = ["runtime_options", "DYNAMIC_QUANTIZATION_GROUP_SIZE"]
"""The path of the setting with which a file can choose its own group size for dynamic quantization."""


def in_file(model: Any, chosen: RuntimeOptions) -> RuntimeOptions:
    """The options, without the shortcut that the file itself turns off."""
    is_off = model.has_rt_info(GROUP_SIZE) and model.get_rt_info(GROUP_SIZE).astype(str) == "0"
    return replace(chosen, dynamic_quantization=False) if is_off else chosen


def shortcuts(compiled: Any, chosen: RuntimeOptions) -> list[Shortcut]:
    """The shortcuts that OpenVINO would take, and that the user has not turned off. `compiled` takes none."""
    device, found = chosen.device.upper(), []
    supported = CORE.get_property(device, "SUPPORTED_PROPERTIES")
    if not chosen.precision and (usual := CORE.get_property(device, "INFERENCE_PRECISION_HINT").to_string()) != "f32":
        effect = f"computes in {usual} on this {device}"
        found.append(Shortcut(effect, "set INFERENCE_PRECISION_HINT to f32", 'precision = "f32"'))
    kernels = compiled.get_runtime_model().get_ordered_ops()
    # Only the CPU's names for its kernels are known.
    is_unknown = device != "CPU"
    has_compressed = is_unknown or any(map(_decompresses, kernels))
    if chosen.dynamic_quantization and "DYNAMIC_QUANTIZATION_GROUP_SIZE" in supported and has_compressed:
        found.append(_ACTIVATIONS)
    kinds = {_kind(each) for each in kernels}
    has_cache = is_unknown or {"MemoryInput", "ScaledDotProductAttention"} <= kinds or "PagedAttention" in kinds
    if chosen.kv_cache_quantization and "KV_CACHE_PRECISION" in supported and has_cache:
        found.append(_CACHES)
    return found


def _kind(kernel: Any) -> str:
    return str(kernel.get_rt_info()["layerType"].astype(str))


def _decompresses(kernel: Any) -> bool:
    """Whether it reads floats, and weights of 8 bits or fewer."""
    if _kind(kernel) != "FullyConnected":
        return False
    return bool(kernel.get_input_element_type(0).is_real() and kernel.get_input_element_type(1).bitwidth <= 8)

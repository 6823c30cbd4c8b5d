"""Compiling for an OpenVINO device in exactly the precision that was asked for, or as the device sees fit."""

from functools import cache
from typing import Any

import numpy as np

from paritop.backends.openvino.layers import DTYPES
from paritop.backends.openvino.startup import CORE, ov
from paritop.core.runtime_options import RuntimeOptions
from paritop.errors import UnavailableError

_CAPABILITIES = {"f32": "FP32", "f16": "FP16", "bf16": "BF16"}


def compile_for(model: Any, chosen: RuntimeOptions) -> tuple[Any, list[str]]:
    """The compiled model, and notes on what runs it."""
    device, precision = chosen.device.upper(), chosen.precision or (None if chosen.usual_kernels else "f32")
    # Listing the devices loads every plugin. AUTO and its like are not listed: they fall back without a word.
    if device != "CPU" and not any(device in (name, name.partition(".")[0]) for name in CORE.available_devices):
        raise UnavailableError(
            f"OpenVINO has no device {chosen.device} here, only {', '.join(CORE.available_devices)}. "
            "Name one of those, or install the device's driver"
        )
    capabilities = CORE.get_property(device, "OPTIMIZATION_CAPABILITIES")
    offered = [name for name, capability in _CAPABILITIES.items() if capability in capabilities]
    if precision and precision not in offered:
        raise UnavailableError(f"OpenVINO's {device} cannot compute in {precision} here. Use {' or '.join(offered)}")
    wanted = {
        "INFERENCE_PRECISION_HINT": precision,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": None if chosen.usual_kernels and chosen.dynamic_quantization else "0",
        "KV_CACHE_PRECISION": None if chosen.usual_kernels and chosen.kv_cache_quantization else precision or "f32",
        "INFERENCE_NUM_THREADS": str(chosen.threads or 0),
        # The other side of the comparison runs at the same time, and needs the cores.
        "ENABLE_CPU_PINNING": "NO",
    }
    supported = CORE.get_property(device, "SUPPORTED_PROPERTIES")
    settings = {key: value for key, value in wanted.items() if value and key in supported}
    if device == "CPU" and (chosen.exact_sums or not chosen.optimise):
        # Without its low-precision transformations it rounds at each FakeQuantize, and multiplies and adds in floats.
        settings["LP_TRANSFORMS_MODE"] = "NO"
    compiled = CORE.compile_model(model, device, settings)
    used = compiled.get_property("INFERENCE_PRECISION_HINT").to_string()
    if precision and used != precision:
        raise UnavailableError(f"OpenVINO's {device} computes in {used} when asked for {precision}. Use {used}")
    return compiled, [f"{device} ({CORE.get_property(device, 'FULL_DEVICE_NAME').strip()}), computing in {used}"]


def widened(model: Any) -> Any:
    """The model with float32 at its ends in place of the types that NumPy lacks."""
    steps = ov.preprocess.PrePostProcessor(model)
    for ports, end in ((model.inputs, steps.input), (model.outputs, steps.output)):
        for index, port in enumerate(ports):
            kind = port.get_element_type().to_string()
            if kind == "bf16" or kind not in (*DTYPES, "string", "dynamic"):
                end(index).tensor().set_element_type(ov.Type.f32)
    return steps.build()


@cache
def saturates() -> bool:
    """Whether the CPU's int8 kernels add pairs of products in 16 bits, as they do on x86 without VNNI."""
    ops, shape = ov.opset13, (4, 64)
    x = ops.parameter(shape, np.float32)
    rounded = ops.fake_quantize(x, *map(np.float32, (0, 2.55, 0, 2.55)), 256)
    kernel = ops.multiply(ops.convert(np.full((16, 64), 127, np.int8), "f32"), np.full((16, 1), 0.01, np.float32))
    compiled, _ = compile_for(ov.Model([ops.matmul(rounded, kernel, False, True)], [x]), RuntimeOptions(threads=1))
    return not np.allclose(compiled(np.full(shape, 2.55, np.float32))[0], 64 * 2.55 * 1.27, rtol=0.01)

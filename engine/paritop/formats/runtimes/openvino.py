"""OpenVINO."""

from paritop.formats.description import Runtime

OPENVINO = Runtime(
    name="openvino",
    title="OpenVINO",
    backend="paritop.backends.openvino.backend",
    package="openvino",
    extra="openvino",
    own_options=("device", "precision", "dynamic_quantization", "kv_cache_quantization"),
    computes_in_fp16=lambda options: options.precision in ("f16", "bf16"),
    rounds_by_default=True,
    has_optimiser=True,
    avoiding_saturation="quantize with NNCF's OverflowFix.ENABLE",
)

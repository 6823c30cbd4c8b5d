"""OpenVINO."""

from paritop.formats.description import Runtime

OPENVINO = Runtime(
    name="openvino",
    title="OpenVINO",
    backend="paritop.backends.openvino.backend",
    package="openvino",
    extra="openvino",
    own_options=("device", "precision"),
    computes_in_fp16=lambda options: options.precision != "f32",
    has_optimiser=True,
    avoiding_saturation="quantize with NNCF's OverflowFix.ENABLE",
)

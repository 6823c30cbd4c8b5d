"""ONNX Runtime."""

from paritop.formats.description import Runtime, StartCost

ONNXRUNTIME = Runtime(
    name="onnxruntime",
    title="ONNX Runtime",
    backend="paritop.backends.onnxruntime.backend",
    guest_backend="paritop.backends.onnxruntime.session",
    package="onnxruntime",
    start_cost=StartCost.CHEAP,
    own_options=("providers", "plugin"),
    has_gpu_kernels=True,
    has_optimiser=True,
    avoiding_saturation="set session.x64quantprecision to 1, or quantize with reduce_range",
)

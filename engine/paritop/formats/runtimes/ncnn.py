"""ncnn."""

from paritop.formats.description import Runtime

NCNN = Runtime(
    name="ncnn",
    title="ncnn",
    backend="paritop.backends.ncnn.backend",
    package="ncnn",
    extra="ncnn",
    own_options=("fp16_storage", "fp16_arithmetic"),
    computes_in_fp16=lambda options: bool(options.fp16_storage or options.fp16_arithmetic),
    has_gpu_kernels=True,
    rounds_by_default=True,
    on_devices="Its Python package holds no library that a device could load",
)

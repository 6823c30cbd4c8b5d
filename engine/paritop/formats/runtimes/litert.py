"""LiteRT, the runtime of TFLite files."""

from paritop.formats.description import Runtime, StartCost

LITERT = Runtime(
    name="litert",
    title="LiteRT",
    backend="paritop.backends.litert.backend",
    package="ai_edge_litert",
    distribution="ai-edge-litert",
    stand_in="tensorflow",
    start_cost=StartCost.CHEAP,
    has_gpu_kernels=True,
    own_options=("xnnpack", "reference_kernels", "delegate"),
)

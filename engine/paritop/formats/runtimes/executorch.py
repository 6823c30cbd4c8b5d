"""ExecuTorch, with its portable kernels and XNNPACK."""

from paritop.formats.description import Runtime, StartCost

EXECUTORCH = Runtime(
    name="executorch",
    title="ExecuTorch",
    backend="paritop.backends.executorch.backend",
    package="executorch",
    extra="executorch",
    start_cost=StartCost.HEAVY,
    on_devices='Its libraries have no C interface. Add a [[runner]] with preset = "executorch" to paritop.toml',
)

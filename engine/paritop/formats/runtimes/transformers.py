"""transformers, which runs Hugging Face folders."""

from paritop.formats.description import Runtime, StartCost

TRANSFORMERS = Runtime(
    name="transformers",
    title="transformers",
    backend="paritop.backends.transformers.backend",
    package="transformers",
    extra="transformers",
    start_cost=StartCost.HEAVY,
)

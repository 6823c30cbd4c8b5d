"""transformers, which runs Hugging Face folders."""

from paritop.formats.description import Runtime, StartCost
from paritop.formats.runtimes.pytorch import PYTORCH

TRANSFORMERS = Runtime(
    name="transformers",
    title="transformers",
    backend="paritop.backends.transformers.backend",
    package="transformers",
    built_on=PYTORCH,
    extra="transformers",
    start_cost=StartCost.HEAVY,
)

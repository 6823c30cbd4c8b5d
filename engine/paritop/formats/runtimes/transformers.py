"""transformers, which runs Hugging Face folders."""

from paritop.formats.description import Runtime, StartCost
from paritop.formats.runtimes.pytorch import PYTORCH

TRANSFORMERS = Runtime(
    name="transformers",
    title="transformers",
    backend="paritop.backends.transformers.backend",
    package="transformers",
    built_on=PYTORCH,
    installed_with=("torchvision",),  # Most of its image processors need it.
    extra="transformers",
    start_cost=StartCost.HEAVY,
)

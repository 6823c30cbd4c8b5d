"""A format that paritop has never heard of: a JSON list of NumPy functions, applied in turn to four floats."""

from paritop.formats.description import Format, Runtime

TOY = Format(
    name="toy",
    title="Toy",
    runs_on=(Runtime(name="toyrun", title="ToyRun", backend="toy_format.backend", package="numpy"),),
    conversion_order=70,
    suffixes=(".toy",),
)

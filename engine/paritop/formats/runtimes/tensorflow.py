"""TensorFlow, with Keras."""

from paritop.formats.description import Runtime, StartCost

TENSORFLOW = Runtime(
    name="tensorflow",
    title="TensorFlow",
    backend="paritop.backends.tensorflow.backend",
    package="tensorflow",
    has_optimiser=True,
    start_cost=StartCost.HEAVY,
)

"""TensorFlow, with Keras."""

from paritop.formats.description import Runtime, StartCost

TENSORFLOW = Runtime(
    name="tensorflow",
    title="TensorFlow",
    backend="paritop.backends.tensorflow.backend",
    package="tensorflow",
    start_cost=StartCost.HEAVY,
)

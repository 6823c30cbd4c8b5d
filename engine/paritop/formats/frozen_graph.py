"""TensorFlow's frozen graphs. The parts of a SavedModel and recorded tensors end in .pb too."""

from paritop.formats.description import Format
from paritop.formats.runtimes.tensorflow import TENSORFLOW

FORMAT = Format(
    name="frozen_graph",
    title="a frozen graph",
    plural="frozen graphs",
    runs_on=(TENSORFLOW,),
    conversion_order=40,
    channels_last=True,
    suffixes=(".pb",),
    shared_suffixes=(".pb",),
    lookalikes=r"(saved_model|fingerprint|keras_metadata|(in|out)put_\d+)\.pb",
)

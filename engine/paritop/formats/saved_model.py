"""TensorFlow's SavedModel, which is a folder."""

from paritop.formats.description import Format
from paritop.formats.runtimes.tensorflow import TENSORFLOW


def _layer_of(tensor: str) -> str:
    """The layer that a tensor belongs to. Nodes are named model/layer/operator, and users know the layers."""
    return tensor.split("/")[1] if tensor.count("/") >= 2 else tensor


FORMAT = Format(
    name="saved_model",
    title="SavedModel",
    runs_on=(TENSORFLOW,),
    conversion_order=30,
    channels_last=True,
    folder_marker="saved_model.pb",
    folder_parts=("variables", "assets"),
    shown_name=_layer_of,
)

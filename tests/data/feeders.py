"""Preprocessing by itself, with no model."""

from paritop.config.schema import SharedOptions
from paritop.core.tensors import TensorSpec
from paritop.data.data_set import DataKind, DataSet
from paritop.data.preprocessing.feeder import FeedRequest, InputSlot
from paritop.data.preprocessing.pictures import picture_feeder
from paritop.data.preprocessing.sounds import sound_feeder


def feeder_for(card, kind=DataKind.PICTURES, **inputs):
    specs = [
        TensorSpec(name=name, dtype="int64" if "mask" in name else "float32", shape=dims)
        for name, dims in inputs.items()
    ]
    slots = [InputSlot([spec], spec.shape, None) for spec in specs]
    request = FeedRequest(DataSet(name="data", kind=kind, items=[]), slots, card, SharedOptions(), channels_last=False)
    return picture_feeder(request) if kind is DataKind.PICTURES else sound_feeder(request)

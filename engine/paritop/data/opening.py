"""Opening the stream that feeds a signature: the user's data, or made-up prompts for a decoder."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from paritop.config.schema import InputRule, SharedOptions
from paritop.core.counterparts import InputMapping
from paritop.core.model import Signature
from paritop.data.data_set import DataFiles, DataItem, DataKind
from paritop.data.decoding import NEW_TOKENS, DecoderStream, Step
from paritop.data.loading import load_data
from paritop.data.model_card import ModelCard
from paritop.data.preprocessing.feeder import FedSample, Feeder, FeedRequest, InputSlot
from paritop.data.preprocessing.picture_recipes import FoundPreset
from paritop.data.stream import DataStream
from paritop.data.yolo_labels import YoloLabels, label_file
from paritop.errors import MismatchError, ModelError
from paritop.inputs.decoders import Decoder
from paritop.inputs.sizes import shared_dims
from paritop.settings import DEFAULT_SAMPLES, MAX_SAMPLES

_LANGUAGE_MODEL = re.compile("LMHead|CausalLM")
UNUSABLE_SETTING = (KeyError, TypeError, ValueError, IndexError, ZeroDivisionError, AttributeError)
"""What reading an odd entry of a model's files may raise."""


@dataclass(frozen=True, kw_only=True)
class StreamRequest:
    source: Signature
    slots: Sequence[InputSlot]
    given: frozenset[str]
    """The inputs that have values from paritop.toml, which win over the data."""
    data: DataFiles | None
    options: SharedOptions
    read_card: Callable[[], ModelCard]
    samples: int | None
    seed: int
    in_sequence: bool
    channels_last: bool
    run_source: Step
    preset: FoundPreset | None = None

    def trying(self, preset: FoundPreset, samples: int) -> "StreamRequest":
        """On a choice of the data that is the same for every check."""
        return replace(self, preset=preset, samples=samples, seed=0)


def input_slots(candidate: Sequence[InputMapping], rules: Mapping[str, InputRule]) -> list[InputSlot]:
    return [InputSlot(each.specs, _dims(each, rules), rules.get(each.source.name)) for each in candidate]


def open_stream(request: StreamRequest) -> DataStream | None:
    """It blocks."""
    options, source, run_source = request.options, request.source, request.run_source
    slots = [slot for slot in request.slots if slot.name not in request.given]
    dims = {slot.name: slot.dims for slot in request.slots}
    if request.data is None or not slots:
        is_declared = request.given or request.in_sequence or any(slot.rule for slot in request.slots)
        decoder = None if is_declared else Decoder.of(source, dims, needs_cache=True)
        count = request.samples or DEFAULT_SAMPLES
        return DecoderStream.generated(decoder, ModelCard(), count, request.seed, run_source) if decoder else None
    card, data = request.read_card(), load_data(request.data, options.columns, frozenset(dims))
    generates = options.task == "generation" or (not options.task and _LANGUAGE_MODEL.search(card.architecture))
    decoder = Decoder.of(source, dims, needs_cache=not generates) if data.kind is DataKind.TEXTS else None
    if options.task == "generation" and not decoder:
        raise MismatchError("generation needs texts, and a model that takes input_ids of any length. Correct `task`")
    steps = options.new_tokens or NEW_TOKENS
    try:
        feeder = _feeder(
            FeedRequest(data, slots, card, options, request.channels_last, request.preset), steps if decoder else 0
        )
    except UNUSABLE_SETTING as problem:
        names = " or ".join(card.files) or "its metadata"
        advice = "Use --preprocessing" if data.kind is DataKind.PICTURES else "Give --data the inputs as .npz"
        raise ModelError(f"{names} holds a setting that paritop cannot use ({problem!r}). {advice}") from None
    stream = DataStream(data, card, feeder, request.samples or MAX_SAMPLES, request.seed)
    return DecoderStream(stream, decoder, steps, run_source, is_real=True) if decoder else stream


def _dims(input_mapping: InputMapping, rules: Mapping[str, InputRule]) -> Sequence[int | str | None]:
    rule = rules.get(input_mapping.source.name)
    return (rule.shape if rule else None) or shared_dims(input_mapping) or ()


def _feeder(request: FeedRequest, new_tokens: int) -> Feeder:
    """Each kind's libraries are imported only for data of that kind."""
    match request.data.kind:
        case DataKind.PICTURES:
            from paritop.data.preprocessing.pictures import picture_feeder

            return _with_readable_labels(picture_feeder(request), request)
        case DataKind.TEXTS:
            from paritop.data.preprocessing.texts import text_feeder

            return text_feeder(request, new_tokens)
        case DataKind.SOUNDS:
            from paritop.data.preprocessing.sounds import sound_feeder

            return sound_feeder(request)
    from paritop.data.preprocessing.arrays import array_feeder

    return array_feeder(request)


def _with_readable_labels(feeder: Feeder, request: FeedRequest) -> Feeder:
    """A picture whose labels cannot be read is unreadable too. A text file beside it may be its caption instead."""
    data, card = request.data, request.card
    finds_objects = bool(data.labelling or card.head)
    labels = YoloLabels.of(data, card, (request.options.labels or card.class_names) if finds_objects else ())

    def read(item: DataItem) -> FedSample:
        if (path := label_file(item)) and (finds_objects or path.parent != item.content.parent):  # type: ignore[union-attr]
            labels.read(item)
        return feeder.read(item)

    return replace(feeder, read=read)

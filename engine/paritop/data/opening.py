"""Opening the stream that feeds a signature: the user's data, or made-up prompts for a decoder."""

import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from paritop.config.schema import InputRule, SharedOptions
from paritop.core.counterparts import InputMapping
from paritop.core.decoder_layout import DecoderLayout, Role
from paritop.core.signature import Signature
from paritop.data.data_set import DataFiles, DataItem, DataKind, DataSet
from paritop.data.decoding import DecoderStream, Decoding, Prompts, Remember, ScriptStream, Step, StepStream
from paritop.data.loading import load_data
from paritop.data.model_card import ModelCard
from paritop.data.preprocessing.feeder import FedSample, Feeder, FeedRequest, InputSlot
from paritop.data.preprocessing.picture_recipes import FoundPreset
from paritop.data.prompts import random_prompts, shipped_texts
from paritop.data.stream import DataStream
from paritop.data.vocabulary import Vocabulary
from paritop.data.yolo_labels import YoloLabels, label_file
from paritop.decoders.layout_reader import Callee, read_layout
from paritop.decoders.script import ENCODER_INPUT
from paritop.decoders.writing import Writing
from paritop.errors import MismatchError, ModelError
from paritop.inputs.sizes import shared_dims
from paritop.settings import DEFAULT_SAMPLES, MAX_SAMPLES

_LANGUAGE_MODEL = re.compile("LMHead|CausalLM")
_NEW_TOKENS, _NEW_TOKENS_WITHOUT_DATA, _LONGEST_TRANSCRIPT = 16, 8, 448
_FEATURE_SAMPLES = 2
_LONGEST_TEXT, _LARGE_VOCABULARY = 512, 1 << 17
"""The most tokens of a text, as in llama.cpp's own measurements, and the size of a large vocabulary.

A large vocabulary gets half as many tokens, so that a text's logits stay near 256 MB.
"""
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
    remember: Remember
    layouts: tuple[DecoderLayout, DecoderLayout] | None = None
    """The source's and the conversion's, if their samples are scripts."""
    preset: FoundPreset | None = None

    def trying(self, preset: FoundPreset, samples: int) -> "StreamRequest":
        """The request for a trial of a preset, on a subset of the data that is the same for every check."""
        return replace(self, preset=preset, samples=samples, seed=0)


def input_slots(candidate: Sequence[InputMapping], rules: Mapping[str, InputRule]) -> list[InputSlot]:
    return [InputSlot(each.specs, _dims(each, rules), rules.get(each.source.name)) for each in candidate]


def open_stream(request: StreamRequest) -> DataStream | None:
    """Open the stream for a request, or return None if the signature gets ordinary samples. It blocks."""
    options, slots = request.options, [slot for slot in request.slots if slot.name not in request.given]
    if request.data is None or not slots:
        is_declared = request.given or request.in_sequence or any(slot.rule for slot in request.slots)
        if is_declared or not (layout := _layout(request, ModelCard())) or not (request.layouts or layout.has_cache):
            return None
        card = request.read_card()
        return _decoder_stream(request, _layout(request, card) or layout, card, None)
    card = request.read_card()
    data = load_data(request.data, options.columns, frozenset(slot.name for slot in request.slots))
    generates = options.task == "generation" or (not options.task and _LANGUAGE_MODEL.search(card.architecture))
    layout = _layout(request, card) if data.kind is not DataKind.ARRAYS or request.layouts else None
    if layout and (request.layouts or generates or layout.has_cache):
        return _decoder_stream(request, layout, card, data)
    if options.task == "generation":
        raise MismatchError("generation needs texts, and a model that takes input_ids of any length. Correct `task`")
    feeder = _usable_feeder(FeedRequest(data, slots, card, options, request.channels_last, request.preset))
    return DataStream(data, card, feeder, request.samples or MAX_SAMPLES, request.seed)


def _layout(request: StreamRequest, card: ModelCard) -> DecoderLayout | None:
    """The source's decoder layout, with the input sizes that both models take."""
    if request.layouts:
        return request.layouts[0]
    dims = {slot.name: tuple(slot.dims) for slot in request.slots}
    inputs = tuple(replace(spec, shape=dims[spec.name]) for spec in request.source.inputs)
    return read_layout([Callee(0, replace(request.source, inputs=inputs))], card.head_shape)


def _decoder_stream(
    request: StreamRequest, layout: DecoderLayout, card: ModelCard, data: DataSet | None
) -> DecoderStream:
    tokens = Role.TOKENS.value if request.layouts else layout.first.roles[Role.TOKENS].name
    slot = next(each for each in request.slots if each.name == (ENCODER_INPUT if layout.encoder else tokens))
    takes = _data_taken(slot, card)
    if data and data.kind not in (takes, DataKind.ARRAYS):
        raise MismatchError(
            f"{data.name} holds {data.kind}, and this model takes {takes}. Set `data` for each [[pair]] in paritop.toml"
        )
    takes_passages = not data and not slot.is_float and card.usable_tokenizer()
    prompts = Prompts.USERS if data else Prompts.SHIPPED if takes_passages else Prompts.RANDOM
    new_tokens = request.options.new_tokens or (_NEW_TOKENS if data else _NEW_TOKENS_WITHOUT_DATA)
    if data and slot.is_float and not request.options.new_tokens:  # A transcript or a caption is written to its end.
        longest = [each.value for each in layout.first.signature.size_thresholds if each.is_table]
        new_tokens = min(longest, default=_LONGEST_TRANSCRIPT) - 1
    try:
        writing = Writing.of(card.generation, new_tokens, layout.encoder is not None)
    except UNUSABLE_SETTING as problem:
        raise ModelError(
            f"generation_config.json holds a setting that is damaged ({problem!r}). Save it again"
        ) from None
    decoding = Decoding(
        layout=layout,
        abilities=layout.abilities_with(request.layouts[1]) if request.layouts else layout.abilities,
        have_caches=tuple(each.has_cache for each in request.layouts or (layout, layout)),
        writing=writing,
        start=card.generation.get("decoder_start_token_id", card.generation.get("bos_token_id", 0)),
        prompts=prompts,
        takes=takes,
        spoken=Vocabulary.of(card, is_ctc=False) if data and takes is DataKind.SOUNDS else None,
        run_source=request.run_source,
        remember=request.remember,
    )
    if prompts is Prompts.RANDOM:
        limits, count = (
            slot.specs[0].size_limits,
            request.samples or (_FEATURE_SAMPLES if slot.is_float else DEFAULT_SAMPLES),
        )
        room = limits[-1][1] - new_tokens if limits else math.inf
        data, feeder = random_prompts(slot, slot.specs[0].id_limit or decoding.vocabulary, room, count, request.seed)
    else:
        data = data or shipped_texts()
        feed = FeedRequest(data, [slot], card, request.options, request.channels_last, request.preset)
        feeder = _usable_feeder(feed, 0 if layout.encoder else new_tokens, _longest_text(decoding))
        if data.kind is not DataKind.TEXTS:
            feeder = replace(feeder, decode=(decoding.spoken or Vocabulary.of(card, is_ctc=False)).text)
    stream = DataStream(data, card, feeder, request.samples or MAX_SAMPLES, request.seed)
    return (ScriptStream if request.layouts else StepStream)(stream, decoding)


def _longest_text(decoding: Decoding) -> int:
    if decoding.layout.encoder:
        return _LONGEST_TEXT
    usual = _LONGEST_TEXT // (2 if decoding.vocabulary > _LARGE_VOCABULARY else 1)
    positions = decoding.layout.first.roles.get(Role.POSITIONS)
    return max(min(usual, positions.id_limit - decoding.writing.most), 1) if positions and positions.id_limit else usual


def _data_taken(slot: InputSlot, card: ModelCard) -> DataKind:
    if not slot.is_float:
        return DataKind.TEXTS
    return (
        DataKind.PICTURES
        if len(slot.dims) > 3 or (card.picture_processor and not card.sound_processor)
        else DataKind.SOUNDS
    )


def _usable_feeder(request: FeedRequest, new_tokens: int = 0, longest: int = sys.maxsize) -> Feeder:
    try:
        return _feeder(request, new_tokens, longest)
    except UNUSABLE_SETTING as problem:
        names = " or ".join(request.card.files) or "its metadata"
        advice = "Use --preprocessing" if request.data.kind is DataKind.PICTURES else "Give --data the inputs as .npz"
        raise ModelError(f"{names} holds a setting that paritop cannot use ({problem!r}). {advice}") from None


def _dims(input_mapping: InputMapping, rules: Mapping[str, InputRule]) -> Sequence[int | str | None]:
    rule = rules.get(input_mapping.source.name)
    return (rule.shape if rule else None) or shared_dims(input_mapping) or ()


def _feeder(request: FeedRequest, new_tokens: int, longest: int) -> Feeder:
    """The feeder for this kind of data. Each kind's libraries are imported only when they are needed."""
    match request.data.kind:
        case DataKind.PICTURES:
            from paritop.data.preprocessing.pictures import picture_feeder

            return _with_readable_labels(picture_feeder(request), request)
        case DataKind.TEXTS:
            from paritop.data.preprocessing.texts import text_feeder

            return text_feeder(request, new_tokens, longest)
        case DataKind.SOUNDS:
            from paritop.data.preprocessing.sounds import sound_feeder

            return sound_feeder(request)
    from paritop.data.preprocessing.arrays import array_feeder

    return array_feeder(request)


def _with_readable_labels(feeder: Feeder, request: FeedRequest) -> Feeder:
    """Wrap a feeder so that a picture whose labels cannot be read counts as unreadable.

    A text file right beside a picture may be its caption, so that is read only for a detector.
    """
    data, card = request.data, request.card
    finds_objects = bool(data.labelling or card.head)
    labels = YoloLabels.of(data, card, (request.options.labels or card.class_names) if finds_objects else ())

    def read(item: DataItem) -> FedSample:
        if (path := label_file(item)) and (finds_objects or path.parent != item.content.parent):  # type: ignore[union-attr]
            labels.read(item)
        return feeder.read(item)

    return replace(feeder, read=read)

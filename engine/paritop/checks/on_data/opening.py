"""Opening the stream that feeds a signature: the user's data, or made-up prompts for a decoder."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from paritop.checks.on_data.decoding import NEW_TOKENS, DecoderStream
from paritop.checks.on_data.stream import DataStream
from paritop.checks.references import Reference
from paritop.checks.spec import DEFAULT_SAMPLES, CheckSpec
from paritop.config.schema import InputRule
from paritop.core import quantization
from paritop.core.model import Model, Signature
from paritop.core.tensors import Tensors
from paritop.data.data_set import DataItem, DataKind
from paritop.data.loading import load_data
from paritop.data.model_card import ModelCard
from paritop.data.preprocessing.feeder import FedSample, Feeder, FeedRequest, InputSlot
from paritop.data.yolo_labels import box_file, read_boxes
from paritop.errors import MismatchError, ModelError
from paritop.inputs.decoders import Decoder
from paritop.inputs.samples import Sample
from paritop.inputs.sizes import shared_dims
from paritop.mapping.inputs import InputMapping
from paritop.settings import MAX_SAMPLES

_LANGUAGE_MODEL = re.compile("LMHead|CausalLM")


def open_stream(
    candidate: Sequence[InputMapping],
    source: Signature,
    rules: Mapping[str, InputRule],
    given: set[str],
    check_spec: CheckSpec,
    reference: Reference,
) -> DataStream | None:
    """`given` are the inputs that have values from paritop.toml, which win over the data. It blocks."""
    options, chosen = check_spec.options, check_spec.options.chosen
    given = given | {name for name, rule in rules.items() if rule.distribution}
    every = [InputSlot(each.specs, _dims(each, rules), rules.get(each.source.name)) for each in candidate]
    slots, dims = [slot for slot in every if slot.name not in given], {slot.name: slot.dims for slot in every}

    async def run_source(inputs: Tensors) -> Tensors:
        fed = {spec.name: quantization.encode(inputs[spec.name], spec) for spec in source.inputs}
        outputs = await reference.run(source, Sample(0, fed, {}, False, (), is_streamed=True))
        return {spec.name: quantization.decode(outputs[spec.name], spec) for spec in source.outputs}

    if options.data is None or not slots:
        decoder = None if rules or given or options.rule.sequence else Decoder.of(source, dims, needs_cache=True)
        count = options.samples or DEFAULT_SAMPLES
        return DecoderStream.generated(decoder, ModelCard(), count, options.seed, run_source) if decoder else None
    models = [side for side in (check_spec.converted, check_spec.source) if isinstance(side, Model)]
    card = ModelCard.read(options.model_files, {key: text for model in models for key, text in model.info.metadata})
    data = load_data(options.data, chosen.columns, frozenset(dims))
    request = FeedRequest(data, slots, card, chosen, reference.channels_last)
    generates = chosen.task == "generation" or (not chosen.task and _LANGUAGE_MODEL.search(card.architecture))
    decoder = Decoder.of(source, dims, needs_cache=not generates) if request.data.kind is DataKind.TEXTS else None
    if chosen.task == "generation" and not decoder:
        raise MismatchError("generation needs texts, and a model that takes input_ids of any length. Correct `task`")
    steps = chosen.new_tokens or NEW_TOKENS
    try:
        feeder = _feeder(request, steps if decoder else 0)
    except (KeyError, TypeError, ValueError, IndexError, ZeroDivisionError, AttributeError) as problem:
        names = " or ".join(path.name for path, _ in options.model_files) or "its metadata"
        advice = "Use --preprocessing" if request.data.kind is DataKind.PICTURES else "Give --data the inputs as .npz"
        raise ModelError(f"{names} holds a setting that paritop cannot use ({problem!r}). {advice}") from None
    stream = DataStream(request.data, card, feeder, options.samples or MAX_SAMPLES, options.seed)
    return DecoderStream(stream, decoder, steps, run_source, is_real=True) if decoder else stream


def _dims(input_mapping: InputMapping, rules: Mapping[str, InputRule]) -> Sequence[int | str | None]:
    rule = rules.get(input_mapping.source.name)
    return (rule.shape if rule else None) or shared_dims(input_mapping) or ()


def _feeder(request: FeedRequest, new_tokens: int) -> Feeder:
    """Each kind's libraries are imported only for data of that kind."""
    match request.data.kind:
        case DataKind.PICTURES:
            from paritop.data.preprocessing.pictures import picture_feeder

            return _with_readable_boxes(picture_feeder(request))
        case DataKind.TEXTS:
            from paritop.data.preprocessing.texts import text_feeder

            return text_feeder(request, new_tokens)
        case DataKind.SOUNDS:
            from paritop.data.preprocessing.sounds import sound_feeder

            return sound_feeder(request)
    from paritop.data.preprocessing.arrays import array_feeder

    return array_feeder(request)


def _with_readable_boxes(feeder: Feeder) -> Feeder:
    """A picture whose boxes cannot be read is unreadable too. A text file beside it may be its caption instead."""

    def read(item: DataItem) -> FedSample:
        path = None if isinstance(item.content, tuple | int) else box_file(item.content)
        if path and path.parent != item.content.parent:  # type: ignore[union-attr]
            read_boxes(path)
        return feeder.read(item)

    return replace(feeder, read=read)

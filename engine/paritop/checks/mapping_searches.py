"""Setting up the search for a pair's mapping, from the options of its check."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from paritop.checks import user_inputs
from paritop.checks.references import RecordedReference, Reference
from paritop.checks.resources import CheckResources
from paritop.checks.source_inputs import SourceInputs
from paritop.checks.spec import CheckSpec
from paritop.core.layouts import ChannelMove, move_between
from paritop.core.model import Model, Precision
from paritop.core.signature import Signature
from paritop.data.model_card import recorded_head
from paritop.data.opening import UNUSABLE_SETTING
from paritop.errors import ModelError
from paritop.formats.registry import FORMATS
from paritop.inputs.samples import InputOptions, RunSource
from paritop.mapping.boxes import DIVIDING_FORMATS, BoxOutputs
from paritop.mapping.declarations import declare
from paritop.mapping.search import MappingSearch
from paritop.mapping.signatures import SignatureMapping, map_signatures
from paritop.mapping.tensor_mapping import RESIZED_SAMPLE
from paritop.settings import DEFAULT_SAMPLES


async def mapping_searches(
    check_spec: CheckSpec,
    reference: Reference,
    resources: CheckResources,
    signatures: Sequence[Signature],
    run_converted: RunSource,
    stress: Precision | None,
) -> tuple[SignatureMapping, list[MappingSearch]]:
    """Pair up the `signatures`, and set up a mapping search for each pair. For `stress`, see `InputOptions`."""
    converted, options = check_spec.converted, check_spec.options
    model = check_spec.source if isinstance(check_spec.source, Model) else None
    move = move_between(reference.channels_last, FORMATS[converted.format].channels_last)
    move = ChannelMove.NEVER if model and model.format == converted.format else move
    match = map_signatures(signatures, converted.info.signatures, move)
    yielded, searches = await user_inputs.generated(options, resources.functions), []
    for source, in_converted in match.pairs:
        others = [other for other in signatures if other is not source]
        declared = declare(options.rule, options.shared, options.files, (source, in_converted), move, others)
        asked = SourceInputs(
            check_spec, reference, resources.cache, declared.source, resources.processors.for_threads()
        )
        searches.append(
            MappingSearch(
                declared=declared,
                converted=in_converted,
                wanted=InputOptions(stress=stress, untouched=isinstance(reference, RecordedReference)),
                chosen_outputs=options.rule.outputs,
                resize=not options.rule.sequence and (options.samples or DEFAULT_SAMPLES) > RESIZED_SAMPLE,
                knows_source_layout=model is not None,
                seed=options.seed,
                cache=resources.cache,
                load_user_inputs=partial(
                    user_inputs.load_user_inputs, declared=declared, source=asked, yielded=yielded
                ),
                example=await reference.example(),
                boxes=_box_outputs(check_spec, asked),
                rounds=bool(converted.info.precision.coarseness),
                run_source=reference.run,
                run_converted=run_converted,
            )
        )
    return match, searches


def _box_outputs(check_spec: CheckSpec, source: SourceInputs) -> BoxOutputs | None:
    models = [each for each in (check_spec.source, check_spec.converted) if isinstance(each, Model)]
    own = [recorded_head(dict(each.info.metadata)) for each in models]
    heads, mismatch = list(filter(None, own)), ""
    if len({each.selects for each in heads}) > 1:
        selecting, raw = (each.name for each in (models if heads[0].selects else models[::-1]))
        mismatch = (
            f"{selecting} picks its best boxes itself, and {raw} gives all of them raw, so they cannot be compared. "
            "Export both with the same `nms`. An int8 TFLite file is always raw"
        )
    with suppress(ModelError, *UNUSABLE_SETTING):  # A check that needs those files says what is wrong with them.
        heads += filter(None, [source.card().head])
    rule = check_spec.options.boxes_rule(check_spec.converted.info.precision)
    is_declared = rule is not None and rule.box_scale != 1
    in_source, in_converted = (
        isinstance(each, Model) and each.format in DIVIDING_FORMATS and not is_declared
        for each in (check_spec.source, check_spec.converted)
    )
    return BoxOutputs(heads=heads, may_be_divided=(in_source, in_converted), mismatch=mismatch) if heads else None

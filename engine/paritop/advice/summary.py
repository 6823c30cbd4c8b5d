"""What was measured and tried, as the `Advice` that users get."""

from collections.abc import Sequence

from paritop.advice.mixed_files import Judged
from paritop.advice.mixes import Mix
from paritop.advice.parts import Part, kept_operators
from paritop.advice.study import Study
from paritop.checks.check import Check
from paritop.core.activations import Activations
from paritop.core.model import Model
from paritop.formats.registry import FORMATS
from paritop.metrics.decibels import decibels
from paritop.results import Advice, AdvicePoint, Mend, OperatorCost


def advice(check: Check, found: Study, curve: Sequence[Judged], advised: Judged, notes: Sequence[str]) -> Advice:
    spec, result, mix = check.check_spec, curve[0].result, advised.mix
    assert result is not None and isinstance(spec.source, Model)
    kept = [each for each in found.parts if each.is_among(mix.ops)]
    names = (
        kept_operators(kept)
        ._replace(quantized_afterwards=spec.converted.info.quantized_afterwards)
        ._replace(quantized_afterwards=spec.converted.info.quantized_afterwards)
    )
    return Advice(
        source=result.source,
        converted=result.converted,
        samples=result.samples,
        on_real_data=check.mappings[0].user_inputs.is_real,
        keep_float=tuple(names.source),
        operators=tuple(_cost(each, mix, found) for each in dict.fromkeys([*kept, *found.parts])),
        curve=tuple(_point(each, found.parts) for each in curve),
        settings=FORMATS[spec.converted.format].keep_in_float(names, spec.source.format),
        advised=next(at for at, each in enumerate(curve) if each is advised),
        weights_snr_db=found.whole.weights_db,
        activations_snr_db=found.whole.activations_db,
        ranges=tuple(each.change for each in mix.refits),
        fitted_on=found.fitted_on if mix.refits else 0,
        score_name=result.task.score_name if result.task else "",
        notes=tuple(notes),
    )


def _mend(part: Part, mix: Mix) -> Mend | None:
    if part.is_among(mix.with_float_weights):
        return Mend.FLOAT
    if part.is_among(mix.ops):
        return Mend.INT16 if mix.activations is Activations.INT16 else Mend.FLOAT_ACTIVATIONS
    return Mend.RANGE if any(not part.noise.keys().isdisjoint(each.roundings) for each in mix.refits) else None


def _cost(part: Part, mix: Mix, found: Study) -> OperatorCost:
    weights = sum(share for each, share in part.noise.items() if each.constants)
    activations = sum(share for each, share in part.noise.items() if not each.constants)
    return OperatorCost(
        name=part.source.name,
        type=part.source.type,
        snr_db=decibels(1, weights + activations),
        added_bytes=found.prices.added_bytes(name for each in part.noise for name in each.constants),
        weights_snr_db=decibels(1, weights),
        activations_snr_db=decibels(1, activations),
        mend=_mend(part, mix),
    )


def _point(point: Judged, parts: Sequence[Part]) -> AdvicePoint:
    mends, result = [_mend(each, point.mix) for each in parts if each.is_among(point.mix.ops)], point.result
    task = result.task if result is not None and result.task and result.task.agreement is not None else None
    return AdvicePoint(
        kept=len(mends),
        size_bytes=point.size,
        snr_db=point.snr_db,
        agreement=task.agreement if task else None,
        score=task.converted_score if task else None,
        passes=point.passed if task else None,
        verdict=None if result is None else result.verdict,
        message="" if result is None else result.message,
        float_weights=mends.count(Mend.FLOAT),
        in_16_bits=mends.count(Mend.INT16),
        new_ranges=len(point.mix.refits),
        latency_ms=point.latency_ms,
        is_all_float=point.mix.is_all_float,
    )

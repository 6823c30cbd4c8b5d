"""Choosing the samples that the operators are tested on, and summing up what those show."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

from paritop.checks.check import Check
from paritop.checks.result_builder import RankedSample
from paritop.core.layouts import ChannelMove
from paritop.core.model import Precision
from paritop.inputs.masks import AttentionMask
from paritop.layers.head import HeadEntry, measure_entry
from paritop.layers.inspection import Fault, LayerInspection, SampleInspection
from paritop.layers.locate import locate
from paritop.layers.probe_inspection import OpenSides
from paritop.results import Reason, Verdict
from paritop.verdict.decision import samples_are_settled
from paritop.verdict.evidence import BeforeHead

_MAX_SAMPLES = 4
_FURTHER_SAMPLES_BYTES = 160 << 20
"""Samples beyond those that a verdict needs are inspected until the source's tensors come to this."""


async def inspect_samples(
    check: Check, open_sides: OpenSides, move: ChannelMove, on_fault: Callable[[Fault], Awaitable[None]]
) -> LayerInspection:
    check_spec, outputs, channels_last = check.check_spec, check.outputs.evidence, check.reference.channels_last
    pins = check_spec.options.pins or ()
    samples, needed = _samples_to_inspect(check)
    faithful: list[LayerInspection] = []
    entries: defaultdict[str, list[HeadEntry | None]] = defaultdict(list)
    proved_heads: set[str] = set()
    captured, too_narrow = 0, list[LayerInspection | None]()
    for count, ranked in enumerate(samples):
        if count >= needed and captured > _FURTHER_SAMPLES_BYTES:
            break
        sample, mapping = await ranked.sample(), ranked.mapping
        async with open_sides(mapping, sample) as sides:
            mask = AttentionMask.of(mapping.source, sample.source)
            tested = await locate(*sides, mapping, check.precisions, mask, move)
            inspection = SampleInspection(tested, ranked, outputs, channels_last, proved_heads)
            is_first = all(each.mapping is not mapping for each in samples[:count])
            if fault := await inspection.fault(excite_heads=is_first):
                await on_fault(fault)
                return inspection.blaming(fault, pins)
            if tested.unreached:
                return inspection.misshapen(pins)
            comparable = not (outputs.may_saturate or check_spec.options.rule.sequence)
            if comparable and (vanishing := await inspection.vanishing(pins)):
                return vanishing
            for head in () if ranked.stress else inspection.heads:
                entries[head.output].append(await measure_entry(tested, head))
            if all(too_narrow) and (fault := await inspection.ruinous_range()):
                if not too_narrow:
                    await on_fault(fault)
                too_narrow.append(inspection.blaming(fault, pins))
            else:
                too_narrow.append(None)
            faithful.append(inspection.faithful(pins))
            captured += sides[0].captured_bytes
    if too_narrow[0] and all(each and each.divergence == too_narrow[0].divergence for each in too_narrow):
        return too_narrow[0]
    shown = next((each for each, ranked in zip(faithful, samples, strict=False) if not ranked.stress), faithful[0])
    covered = all(each.evidence.covered for each in faithful[:needed])
    in_part = any(each.evidence.in_part for each in faithful[:needed])
    if check_spec.options.rule.sequence and check.outputs.verdict is not Verdict.PASS:
        covered = in_part = False  # Only the first step was inspected, and the error may be in the state.
    evidence = replace(
        shown.evidence,
        covered=covered,
        in_part=in_part,
        before_head=_before_heads({name: entries[name] for name in proved_heads}, check),
    )
    return replace(shown, evidence=evidence, cost=shown.cost if covered else None)


def _samples_to_inspect(check: Check) -> tuple[list[RankedSample], int]:
    """The samples in order, and how many of them a verdict needs: the worst of each signature and of each output."""
    samples, outputs = check.outputs.samples, check.outputs.evidence.outputs
    ordinary = [each for each in samples if not each.stress]
    needed = [samples[0], *{id(each.mapping): each for each in reversed(ordinary)}.values()]
    for output in (each.alone for each in outputs if each.alone.verdict is not Verdict.PASS):
        ranked = sorted(
            (each for each in ordinary if output.source in each.snr_db), key=lambda each: each.snr_db[output.source]
        )
        needed += ranked[: 2 if output.reason is Reason.NO_SIGNAL else 1]
    if check.precisions.converted is Precision.INT8 and any(each.as_cost.verdict is Verdict.FAIL for each in outputs):
        needed += ordinary[-1:]  # A range is only wrong if the best sample shows it too.
    stress = [each for each in samples if each.stress][:1]
    if check.outputs.verdict is Verdict.FAIL:
        needed += stress
    chosen = {id(each): each for each in needed}
    count = len(chosen)
    if not samples_are_settled(check.outputs.evidence):
        chosen |= {id(each): each for each in (*stress, *ordinary)}
    return list(chosen.values())[: max(count, _MAX_SAMPLES)], count


def _before_heads(entries: Mapping[str, Sequence[HeadEntry | None]], check: Check) -> dict[str, BeforeHead]:
    """An output that never moves is proved before its head only if something moves there."""
    still = {each.as_cost.source for each in check.outputs.evidence.outputs if each.as_cost.reason is Reason.NO_SIGNAL}
    found = {}
    for output, each in entries.items():
        measured = [entry for entry in each if entry]
        moves = len({entry.fingerprint for entry in measured}) > 1
        if len(measured) == len(each) > 0 and (moves or output not in still):
            found[output] = BeforeHead(
                operator=measured[0].magnifier.type, snr_db=min(entry.snr_db for entry in measured)
            )
    return found

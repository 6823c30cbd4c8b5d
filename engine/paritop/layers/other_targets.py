"""Reusing the host's inspection of a file for the same file on another target."""

import math
from dataclasses import replace

from paritop.checks.check import Check
from paritop.core.model import Precision
from paritop.inputs.probe import Probe
from paritop.layers.inspection import LayerInspection
from paritop.metrics.shown import show_db
from paritop.metrics.tensor_error import agreement_db
from paritop.results import Reason, Verdict
from paritop.targets.accelerators import is_gpu
from paritop.verdict import limits
from paritop.verdict.decision import decide_on_samples, samples_are_settled
from paritop.verdict.evidence import OperatorEvidence, Standing

_IN_FILE = "The fault is in the file itself: the layers shown are those of its run on the host."


def from_host(check: Check, host: Check, found: LayerInspection | None) -> LayerInspection | None:
    """The host's inspection, if it holds for this target: it found a fault in the file, or the two runs agree."""
    if found and found.in_file:
        return replace(found, notes=(_IN_FILE,))
    evidence = _host_evidence(host, found)
    if evidence.standing in (Standing.NOISY, Standing.UNEXPLAINED):
        return LayerInspection(evidence=evidence)
    if evidence.fault or evidence.standing is Standing.ABORTED or check.check_spec.options.pins is not None:
        return None
    if check.precisions.target is Precision.FP16 and is_gpu(check.check_spec.target):
        return None  # An overflow may spoil a small part of an output that agrees as a whole.
    usual = check.outputs.evidence.on_usual_kernels
    if (usual and usual.costly) or (agreement := _agreement(check, host)) is None:
        return None
    evidence = replace(evidence, cleared_probes=_cleared_here(check, host, evidence))
    if any(
        each.is_gross and each.probe not in evidence.cleared_probes
        for each in check.outputs.evidence.probes.differences
    ):
        return None
    note = f"It agrees with the same file on the host ({show_db(agreement)}), where its operators were tested."
    return LayerInspection(
        evidence=evidence, cost=found.cost if found else None, notes=(note,) if evidence.file_is_faithful else ()
    )


def unproven_here(check: Check, host: Check, found: LayerInspection | None, own: LayerInspection) -> LayerInspection:
    """The inspection for a target whose operators cannot be seen.

    It is `FAITHFUL_ON_HOST` if the file is faithful there and its outputs here are no worse, and otherwise `own`.
    """
    evidence = _host_evidence(host, found)
    lowest = [
        min(min(each.snr_db.values(), default=math.inf) for each in side.outputs.samples) for side in (check, host)
    ]
    if not evidence.file_is_faithful or lowest[0] < lowest[1] - limits.NO_WORSE_DB or _fails_alone(check, host):
        return own
    note = f"Its limit comes from the same file on the host, which is faithful and reaches {show_db(lowest[1])}."
    evidence = replace(
        evidence, standing=Standing.FAITHFUL_ON_HOST, cleared_probes=_cleared_here(check, host, evidence)
    )
    return replace(own, evidence=evidence, notes=(*own.notes, note))


def _host_evidence(host: Check, found: LayerInspection | None) -> OperatorEvidence:
    outputs = host.outputs.evidence
    evidence = found.evidence if found else OperatorEvidence()
    if samples_are_settled(outputs):
        standing = Standing.FAITHFUL if outputs.is_exact else Standing.UNSEEN
        return OperatorEvidence(standing=standing, cleared_probes=evidence.cleared_probes)
    return evidence


def _cleared_here(check: Check, host: Check, evidence: OperatorEvidence) -> frozenset[Probe]:
    """The probes on which the host's operators are faithful, and this target does no worse."""
    on_host = {each.probe: each.agreement_db for each in host.outputs.evidence.probes.differences}
    return frozenset(
        each.probe
        for each in check.outputs.evidence.probes.differences
        if each.probe in evidence.cleared_probes & on_host.keys()
        and each.agreement_db >= on_host[each.probe] - limits.NO_WORSE_DB
    )


def _fails_alone(check: Check, host: Check) -> bool:
    """Whether an output misses the limit on outputs here, and meets it on the host."""
    on_host = {each.label: each.by_outputs.verdict for each in host.outputs.evidence.outputs}
    return any(
        each.by_outputs.verdict is Verdict.FAIL and on_host.get(each.label) is not Verdict.FAIL
        for each in check.outputs.evidence.outputs
    )


def _agreement(check: Check, host: Check) -> float | None:
    """How well the two targets' outputs agree, if that is within what their arithmetic explains."""
    here, there = check.outputs.converted_values, host.outputs.converted_values
    if check.precisions.target not in limits.SAME_AS_HOST_DB:
        return None
    if not here or here.keys() != there.keys() or _fails_alone(check, host):
        return None
    if decide_on_samples(check.outputs.evidence).reason in (Reason.NO_SIGNAL, Reason.NOT_FINITE):
        return None
    lowest = math.inf
    for (signature, position, output), values in here.items():
        needed = limits.SAME_AS_HOST_DB[check.precisions.target]
        if check.precisions.converted.coarseness:
            # Kernels round differently, so two targets may differ as much as the host differs from the source.
            needed = min([needed, *(each.snr_db.get(output, math.inf) for each in host.outputs.samples)])
        agreement = agreement_db(there[signature, position, output], values)
        if agreement < needed:
            return None
        lowest = min(lowest, agreement)
    return lowest

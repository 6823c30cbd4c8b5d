"""Does llama.cpp compute what a GGUF file says? Its kernels round the activations too, mostly to 8 bits."""

import math
from collections.abc import Iterator

import numpy as np

from paritop.checks.spec import CheckSpec
from paritop.core.tensors import Array
from paritop.decoders.script import Script
from paritop.layers.faults import OTHER_KERNELS
from paritop.layers.inspection import LayerInspection
from paritop.layers.stepped.placing import Runs
from paritop.layers.stepped.watched import Seen, WatchedDecoder
from paritop.metrics.decibels import decibels, power
from paritop.metrics.shown import show_db
from paritop.results import HOST, Divergence, Finding, FindingKind
from paritop.verdict import limits
from paritop.verdict.evidence import FAITHFUL, FaultPlace, OperatorEvidence, OperatorFault, Standing

_GROSS_DB = -20 * math.log10(limits.COARSE_KERNEL_ROUNDOFF)


async def judge_kernels(
    spec: CheckSpec, decoded: WatchedDecoder, plain: WatchedDecoder, script: Script, real: Array
) -> LayerInspection:
    """Test llama.cpp's kernels. `decoded` has the file's weights in float32, and `plain` is the file on the host."""
    expected, is_host = await decoded(script), spec.target.name == HOST
    on_target = _median_db(expected, real)
    if on_target >= _GROSS_DB and is_host:
        return LayerInspection(evidence=FAITHFUL)
    on_host = on_target if is_host else _median_db(expected, await plain(script))
    if on_host < _GROSS_DB:  # A model may magnify that rounding, but gradually. A sudden drop is a wrong kernel.
        before = math.inf
        for seen, agreement in _alike(await decoded.watch(script), await plain.watch(script)):
            if agreement < min(_GROSS_DB, before - limits.BEYOND_CHANCE_DB) and before < math.inf:
                return _of_kernel(seen, agreement, before)
            before = min(before, agreement, limits.LIMITS_DB[spec.converted.info.precision] + _GROSS_DB)
    if on_host < limits.NO_WORSE_DB:
        detail = f"its logits agree with those of its own weights in float32 only to {show_db(on_host)}"
        return LayerInspection(evidence=OperatorEvidence(standing=Standing.UNEXPLAINED, detail=detail))
    if is_host:
        return LayerInspection(evidence=FAITHFUL)
    is_no_worse = on_target >= min(on_host - limits.WORSE_DB, limits.LIMITS_DB[spec.converted.info.precision])
    return LayerInspection(
        evidence=OperatorEvidence(standing=Standing.FAITHFUL_ON_HOST if is_no_worse else Standing.UNSEEN)
    )


def _median_db(expected: Array, actual: Array) -> float:
    """The agreement of the logits at the median position, ignoring a shift of a whole row.

    It takes the median because rounding sends a few tokens to other experts.
    """
    if not np.isfinite(actual[np.isfinite(expected)]).all():
        return -math.inf
    rows = zip(*(np.nan_to_num(each[0], posinf=0, neginf=0) for each in (expected, actual)), strict=True)
    found = [decibels(power(own - own.mean()), power((error := other - own) - error.mean())) for own, other in rows]
    return sorted(found)[len(found) // 2]


def _alike(expected: Runs, actual: Runs) -> Iterator[tuple[Seen, float]]:
    """Each product with weights that both graphs have, and how well most of its elements agree."""
    own = {(each.tensor.name, each.tensor.op, each.tensor.shape): each for run in expected for each in run}
    for each in (each for run in actual for each in run if each.tensor.op.startswith("MUL_MAT")):
        name = each.tensor.name
        if not name.startswith("node_") and (other := own.get((name, each.tensor.op, each.tensor.shape))):
            sizes = (float(np.median(np.square(one))) for one in (other.values, each.values - other.values))
            yield each, decibels(*sizes)


def _of_kernel(seen: Seen, agreement: float, before: float) -> LayerInspection:
    name, op = seen.tensor.name, seen.tensor.op
    how = f"it reaches {show_db(agreement)}, where all before it has {show_db(before)} or more"
    fault = OperatorFault(place=FaultPlace.KERNEL, culprit=f"{name} ({op})", how=how)
    finding = Finding(
        kind=FindingKind.KERNEL,
        message="llama.cpp's kernel does not compute what the file's weights should give",
        evidence=f"In float32 the file agrees with the source. With its own types {name} reaches {show_db(agreement)}",
        fix=OTHER_KERNELS,
    )
    return LayerInspection(
        evidence=OperatorEvidence(standing=Standing.FAULTY, fault=fault),
        divergence=Divergence(source=name, converted=name, op=op, node=name, confirmed=False),
        findings=(finding,),
    )

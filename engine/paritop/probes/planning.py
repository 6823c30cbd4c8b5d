"""All the probes of one signature, in the order in which they run."""

from collections.abc import Sequence
from dataclasses import replace

from paritop.core.model import Precision, Signature
from paritop.inputs.samples import InputPlan
from paritop.probes.floats import float_probes
from paritop.probes.integers import integer_probes
from paritop.probes.probe import Probe
from paritop.probes.sizes import size_probes


def plan_probes(
    plans: Sequence[InputPlan], signatures: tuple[Signature, Signature], precision: Precision, model_bytes: int
) -> list[tuple[Probe, ...]]:
    """Of each tuple, only the first that the source takes is needed.

    Values and sizes take turns, so that neither goes untried if there is no time for all.
    """
    largest_clip = max(each.largest_clip for each in signatures)
    kinds: list[list[tuple[Probe, ...]]] = [
        [(probe,) for probe in float_probes(plans, precision, largest_clip)],
        [(probe,) for probe in integer_probes(plans)],
        list(size_probes(plans, signatures, model_bytes)),
    ]
    turns = (kind[turn] for turn in range(max(map(len, kinds))) for kind in kinds if turn < len(kind))
    return list(dict.fromkeys(tuple(replace(each, signature=signatures[0].name) for each in turn) for turn in turns))

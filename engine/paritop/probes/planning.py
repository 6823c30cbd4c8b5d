"""All the probes of one signature, in the order in which they run."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from paritop.core.model import Precision
from paritop.inputs.probe import Probe, ProbeKind
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.probes.decoders import decoder_probes
from paritop.probes.floats import float_probes
from paritop.probes.integers import integer_probes
from paritop.probes.reach import Reach
from paritop.probes.sizes import size_probes
from paritop.verdict.evidence import Untested


@dataclass(frozen=True)
class ProbePlan:
    turns: Sequence[tuple[Probe, ...]]
    """Each tuple holds alternatives, of which only the first that the source accepts is needed."""
    gaps: Sequence[Untested]


def plan_probes(mapping: TensorMapping, precision: Precision, reach: Reach) -> ProbePlan:
    plans, clips = mapping.feeds, [each.largest_clip for each in reach.signatures]
    if decoder := mapping.user_inputs.decoder:
        ids = next(plan for plan in plans if plan.name == decoder.token_input)
        planned = list(decoder_probes(decoder, ids, reach))
    else:
        on_values = [*float_probes(plans, precision, clips), *integer_probes(plans)]
        probes = [each for each in on_values if isinstance(each, Probe)]
        planned = [(each,) for each in _sharing_runs(probes, reach.runs_alone)]
        planned += [*size_probes(plans, reach), *(each for each in on_values if isinstance(each, Untested))]
    turns = (each for each in planned if each and not isinstance(each, Untested))
    return ProbePlan(
        list(dict.fromkeys(tuple(replace(each, signature=mapping.source.name) for each in turn) for turn in turns)),
        [each for each in planned if isinstance(each, Untested)],
    )


def _sharing_runs(probes: Sequence[Probe], runs_alone: int) -> Iterator[Probe]:
    """Combine similar probes of different inputs into fewer runs, if there are more than `runs_alone`.

    They are laid out in a square, and each row and each column is one run. So each probe runs twice, with different
    companions, since one input's value may hide what another's shows.
    """
    rounds: dict[tuple[ProbeKind, int], list[Probe]] = {}
    count = Counter[tuple[ProbeKind, str]]()
    for probe in probes:
        if len(probe.fills) != 1 or len(probes) <= runs_alone:
            yield probe
        else:
            count[key := (probe.kind, probe.fills[0].name)] += 1
            rounds.setdefault((probe.kind, count[key]), []).append(probe)
    for alike in rounds.values():
        side = math.ceil(math.sqrt(len(alike)))
        rows = (alike[start : start + side] for start in range(0, len(alike), side))
        lines = [*rows, *(alike[start::side] for start in range(side))]
        yield from map(_combined, lines) if len(lines) < len(alike) else alike


def _combined(parts: Sequence[Probe]) -> Probe:
    if len(parts) == 1:
        return parts[0]
    return Probe(
        f"{parts[0].description}, with {len(parts) - 1} more inputs changed",
        parts[0].kind,
        tuple(itertools.chain.from_iterable(each.fills for each in parts)),
        reaches_new_code=any(each.reaches_new_code for each in parts),
        parts=tuple(parts),
    )

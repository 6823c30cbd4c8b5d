"""Telling a converter's rewrite of its source from a save that came while it ran."""

from paritop.checks.check import Check
from paritop.checks.resources import CheckResources
from paritop.checks.spec import CheckOptions, CheckSpec
from paritop.config.schema import DefaultTolerance, PairRule, SharedOptions
from paritop.core.model import Model, Precision, timeout_for
from paritop.results import HOST, Cell, Pair, Verdict
from paritop.runners.workers import HostWorkers
from paritop.targets.host import HostTarget
from paritop.verdict.limits import LIMITS_DB

_SAMPLES = 3
"""Enough to reach the second size of a dynamic axis."""


async def computes_the_same(before: Model, after: Model, workers: HostWorkers) -> bool | None:
    """A rewrite only simplifies the graph. None if running the two does not tell."""
    host = HostTarget(workers)
    rule = PairRule(source=before.name, tolerance=DefaultTolerance(db=LIMITS_DB[Precision.FP32]))
    options = CheckOptions(
        rule=rule, shared=SharedOptions(), samples=_SAMPLES, seed=0, timeout=timeout_for(before.size), reference=host
    )

    async def verdict(model: Model) -> Verdict:
        cell = Cell(Pair(before.name, model.name), HOST)
        return (
            await Check(cell, CheckSpec(before, model, options, host), CheckResources(), None, lambda _: None).run()
        ).verdict

    found = await verdict(after)
    if found in (Verdict.PASS, Verdict.FAIL):
        return found is Verdict.PASS and _tensor_counts(before) == _tensor_counts(after)
    return False if await verdict(before) is Verdict.PASS else None


def _tensor_counts(model: Model) -> list[tuple[int, int]]:
    return [(len(signature.inputs), len(signature.outputs)) for signature in model.info.signatures]

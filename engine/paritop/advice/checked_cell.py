"""A cell's check, once it has its final verdict."""

from typing import NamedTuple

from paritop.checks.check import Check
from paritop.layers.inspection import LayerInspection
from paritop.layers.inspector import LayerInspector
from paritop.layers.need import needs_inspection
from paritop.results import Result
from paritop.runners.workers import HostWorkers


class CheckedCell(NamedTuple):
    check: Check
    inspection: LayerInspection
    result: Result


async def inspected(check: Check, workers: HostWorkers) -> CheckedCell:
    """Finish a check that has run, by testing its operators if the verdict needs that."""
    inspector = LayerInspector(workers)
    await inspector.screening.run(check)
    found = await inspector.inspect(check) if needs_inspection(check) else LayerInspection()
    await inspector.memory_is_given_back()
    return CheckedCell(check, found, found.result(check.outputs.evidence))

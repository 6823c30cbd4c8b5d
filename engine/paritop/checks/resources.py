"""What lasts from one check to the next."""

from dataclasses import dataclass, field

from paritop.data.processors.pool import ProcessorPool
from paritop.inputs.cache import SampleCache
from paritop.inputs.probe import Probe
from paritop.results import Cell
from paritop.runners.functions import FunctionRunners


@dataclass(frozen=True)
class CheckResources:
    """What checks share."""

    cache: SampleCache = field(default_factory=SampleCache)
    functions: FunctionRunners = field(default_factory=FunctionRunners)
    processors: ProcessorPool = field(default_factory=ProcessorPool)
    failing_probes: dict[Cell, Probe] = field(default_factory=dict)
    """The probe that each cell last failed on. It is tried first, even if the new file would not suggest it."""

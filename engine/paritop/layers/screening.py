"""Looking for what exact outputs could hide: a constant that differs where no input reads it, or a Round's ties."""

from dataclasses import replace

from cachetools import LRUCache

from paritop.checks.check import Check
from paritop.core.model import Model
from paritop.errors import DiskFullError, ParitopError, RunnerLostError
from paritop.layers.open_pair import open_pair
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.runners.workers import HostWorkers

_SCREENED_PAIRS = 64


class Screening:
    """Compares the constants of pairs whose outputs are exact, and remembers the outcome."""

    def __init__(self, workers: HostWorkers, is_watching: bool) -> None:
        self._workers, self._is_watching = workers, is_watching
        self._screened: LRUCache[tuple[str, str], bool] = LRUCache(_SCREENED_PAIRS)
        """Whether exact outputs leave a doubt, by the digests of both files."""

    async def run(self, check: Check) -> None:
        """Mark a check with exact outputs as needing operator tests, if those outputs could hide a fault."""
        spec, outputs = check.check_spec, check.outputs
        if (
            not isinstance(spec.source, Model)
            or not outputs.evidence.is_exact
            or outputs.evidence.unrepeatable
            or spec.source.digest == spec.converted.digest
        ):
            return
        if (key := (spec.source.digest, spec.converted.digest)) not in self._screened:
            try:
                self._screened[key] = any([await self._leaves_doubt(check, each) for each in check.mappings])
            except RunnerLostError:
                raise  # The whole check is retried, so that a killed worker leaves no trace in the result.
            except ParitopError:
                pass  # The inspection meets the same problem, and says what it is.
            except OSError as problem:
                raise DiskFullError.of(problem) or problem from None
        if self._screened.get(key, True):
            check.outputs = replace(outputs, evidence=replace(outputs.evidence, needs_operator_tests=True))

    async def _leaves_doubt(self, check: Check, mapping: TensorMapping) -> bool:
        spec, found_before = check.check_spec, None
        if spec.layouts:
            from paritop.layers.stepped.pair import open_stepped

            async with open_stepped(check, self._workers) as stepped:
                return bool(stepped.copy.wrong or stepped.copy.doubt)
        if self._is_watching:
            found_before = await check.cache.answer(spec.source, ("found constants", mapping.source.name), _none_yet)
        async with open_pair(spec, mapping, self._workers) as pair:
            return (await pair.float_copies(found_before)).leave_doubt


async def _none_yet() -> set[bytes]:
    return set()

"""Which hop of a chain of conversions, such as .pt2 to ONNX to TFLite, brings a fault in."""

from collections import defaultdict
from collections.abc import Iterable

from paritop.results import HOST, Result, Verdict


class Chains:
    """The chains that results on the host form. Each hop is a pair, judged against the model before it."""

    def __init__(self, results: Iterable[Result]) -> None:
        self._making: dict[str, Result] = {}
        self._made_from: defaultdict[str, list[str]] = defaultdict(list)
        for result in results:
            if result.cell.target == HOST and result.source != result.converted:
                self._making[result.converted] = result
                self._made_from[result.source].append(result.converted)

    def sentence(self, result: Result) -> str:
        """A sentence on which hop introduces the fault. Empty unless this hop or an earlier one fails."""
        earlier = self._hops_before(result)
        failed = [hop for hop in earlier if hop.verdict is Verdict.FAIL]
        if result.passed and failed:
            return f"It matches {result.source}, and so inherits the fault that comes in {_between(failed[0])}"
        if result.verdict is not Verdict.FAIL:
            return ""
        if failed:
            return f"One fault comes in {_between(failed[0])}, and another {_between(result)}"
        parts = [f"{result.source} agrees with {earlier[0].source}"] if earlier and all(earlier) else []
        if later := self._made_from.get(result.converted):
            parts.append(f"{later[0]}{' and others inherit' if later[1:] else ' inherits'} it")
        return f"The fault comes in {_between(result)}: {', and '.join(parts)}" if parts else ""

    def _hops_before(self, result: Result) -> list[Result]:
        """The hops that lead to this result's source, earliest first."""
        hops: list[Result] = []
        seen = {result.converted}
        while (hop := self._making.get((hops[0] if hops else result).source)) is not None and hop.converted not in seen:
            seen.add(hop.converted)
            hops.insert(0, hop)
        return hops


def _between(hop: Result) -> str:
    return f"between {hop.source} and {hop.converted}"

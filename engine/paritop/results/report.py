"""Every result of one pass over a folder, and the exit status that follows."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from paritop.results.gaps import Gap, Unpaired, lone_conversions, unchecked_pairs, unused_places
from paritop.results.result import Result
from paritop.results.verdicts import Verdict


@dataclass(frozen=True, kw_only=True)
class Report:
    """Every result of one pass over a folder."""

    results: tuple[Result, ...]
    unpaired: tuple[Unpaired, ...] = ()
    required_devices: Sequence[str] = ()
    required_targets: Sequence[str] = ()
    """Serials and targets that were asked for by name. Every pair must run on each, unless it is excluded there."""
    required_accelerators: Sequence[str] = ()
    """The accelerators that were asked for. Each must have run something."""
    unlisted_devices: str = ""
    """Why it is not known which devices are attached, if adb's server was too slow to say."""

    @property
    def gaps(self) -> tuple[Gap, ...]:
        """Everything that went unchecked without being excluded. Any gap keeps the exit status from being 0."""
        return (
            *unused_places(self.results, [*self.required_devices, *self.required_accelerators], self.unlisted_devices),
            *unchecked_pairs(self.results, self.required_devices, self.required_targets),
            *lone_conversions(self.unpaired),
        )

    @property
    def exit_status(self) -> int:
        """1 for any failure; 3 when something is unproven; else 0."""
        verdicts = {result.verdict for result in self.results}
        if Verdict.FAIL in verdicts:
            return 1
        return 0 if verdicts - {Verdict.SKIPPED} == {Verdict.PASS} and not self.gaps else 3

    def __bool__(self) -> bool:
        return self.exit_status == 0

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "exit_status": self.exit_status,
            "results": [result.to_json() for result in self.results],
            "unpaired": [asdict(model) for model in self.unpaired],
            "gaps": [gap._asdict() for gap in self.gaps],
        }

"""Whether the user's data lies where a quantized conversion was calibrated."""

from dataclasses import dataclass, field

from paritop.inputs.samples import Sample, ValueRange
from paritop.verdict import limits


@dataclass
class DataRanges:
    _seen: dict[str, ValueRange] = field(default_factory=dict)
    _count: int = 0

    def add(self, sample: Sample) -> None:
        self._count += 1
        for name, new in sample.ranges.items():
            old = self._seen.get(name, new._replace(beyond=0.0))
            self._seen[name] = ValueRange(
                min(old.low, new.low), max(old.high, new.high), old.beyond + new.beyond, new.span
            )

    def doubt(self) -> str:
        for name, (low, high, beyond, span) in self._seen.items():
            share, calibrated = beyond / self._count, span[1] - span[0]
            is_wide = (
                max(high, span[1]) - min(low, span[0]) > limits.DATA_TOO_WIDE * calibrated
                and share > limits.SOME_CUT_OFF
            )
            if (
                is_wide
                or share > limits.MOSTLY_CUT_OFF
                or (0 < high - low < limits.DATA_TOO_NARROW * calibrated and self._count > 1)
            ):
                outside = f", so {share:.0%} of its values are cut off" if share > limits.SOME_CUT_OFF else ""
                return (
                    f"The data gives {name} values from {low:.3g} to {high:.3g}, and the conversion was calibrated for "
                    f"{span[0]:.3g} to {span[1]:.3g}{outside}"
                )
        return ""

"""What went unchecked in a folder, although nobody excluded it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from paritop.results.result import (
    Result,
)
from paritop.results.verdicts import HOST, Pair, Reason, Verdict


@dataclass(frozen=True, kw_only=True)
class Unpaired:
    """A model that is in no pair. It is not a result."""

    path: str
    reason: str
    is_conversion: bool = False
    """It is a conversion or may stand for one, so the folder does not count as fully checked."""


class Gap(NamedTuple):
    """A model, a device or an accelerator that went unchecked, although nobody excluded it."""

    subject: str
    message: str


def unused_places(results: Sequence[Result], asked: Iterable[str], unlisted_devices: str) -> Iterator[Gap]:
    """The gaps for devices and accelerators that were asked for and ran nothing."""
    used = _used(results)
    for name in (name for name in asked if name not in used):
        on_host_alone = {each.device for each in results if _accelerator(each) == name} == {HOST}
        step = "Each skipped result gives the reason" if on_host_alone else "See `paritop devices`"
        yield Gap(name, f"Nothing ran on {name}, which was asked for. {step}")
    if unlisted_devices:
        yield Gap("adb", f"{unlisted_devices}. Or pass --no-devices")


def unchecked_pairs(results: Sequence[Result], devices: Sequence[str], targets: Sequence[str]) -> Iterator[Gap]:
    """The gaps for pairs that ran nowhere, or not on all of these devices and targets."""
    used, by_pair = _used(results), dict[Pair, list[Result]]()
    for result in results:
        by_pair.setdefault(result.cell.pair, []).append(result)
    for pair, cells in by_pair.items():
        places = {name: [each for each in cells if each.device == name] for name in devices if name in used}
        places |= {name: [each for each in cells if each.cell.target == name] for name in targets}
        missed = [name for name, there in places.items() if not _is_covered(there, name)]
        # A [[target]] is asked for too, and lacks its runtime or its provider.
        unable = (each for each in cells if each.verdict is Verdict.SKIPPED and each.reason is None)
        # The host's GPU only stands in for a device's.
        on_devices = {f"{HOST}/{name}" for name in _used([each for each in cells if each.device != HOST])}
        declared = [each.target for each in unable if each.device == HOST and each.target not in {HOST, *on_devices}]
        missed += [name for name in declared if name not in missed] if _is_covered(cells, "") else []
        if not _is_covered(cells, "") or missed:
            where = f"was not checked on {' or '.join(missed)}" if missed else "was checked on no target"
            yield Gap(pair.converted, f"{pair.converted} {where}. Fix that, or `exclude` it in paritop.toml")


def lone_conversions(unpaired: Iterable[Unpaired]) -> Iterator[Gap]:
    step = "could not be paired with a source, and was not checked. Fix that, or add it to `ignore` in paritop.toml"
    return (Gap(each.path, f"{each.path} {step}") for each in unpaired if each.is_conversion)


def _used(results: Sequence[Result]) -> set[str]:
    """The devices and accelerators that ran something. Where a device has an accelerator, the host's does not count."""
    ran = [result for result in results if result.verdict is not Verdict.SKIPPED]
    on_devices = {_accelerator(each) for each in results if each.device != HOST}
    counted = (each for each in ran if each.device != HOST or _accelerator(each) not in on_devices)
    return {each.device for each in ran} | set(map(_accelerator, counted))


def _accelerator(result: Result) -> str:
    return result.target.partition("/")[2]


def _is_covered(cells: Sequence[Result], named: str) -> bool:
    """Whether one of a pair's cells ran, or the user wants none to. `named` is the target that speaks for them all."""
    reasons = {each.reason for each in cells}
    return (
        any(each.verdict is not Verdict.SKIPPED for each in cells)
        or reasons - {Reason.REFERENCE_TARGET} == {Reason.EXCLUDED}
        or any(
            each.cell.target == named and each.reason in (Reason.EXCLUDED, Reason.REFERENCE_TARGET) for each in cells
        )
    )

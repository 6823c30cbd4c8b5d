"""The advice in words, for `paritop advise` and for the dashboard."""

import math
from collections.abc import Iterator

from rich.console import RenderableType
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from paritop.results import Advice, AdvicePoint, Mend, RangeChange, Verdict
from paritop_tui.formatting.blocks import SectionHeading
from paritop_tui.formatting.text import count, printable
from paritop_tui.formatting.units import decibels, milliseconds, share

_LISTED_OPERATORS, _LISTED_RANGES = 8, 4
_MENDS = {Mend.RANGE: "new range", Mend.INT16: "16 bits", Mend.FLOAT_ACTIVATIONS: "activations", Mend.FLOAT: "float"}
_TWICE_DB = 3.0


def describe_progress(step: str, seconds_left: float | None) -> str:
    if seconds_left is None:
        return step
    if seconds_left > 90:
        return f"{step}, about {seconds_left / 60:.0f} min left"
    return f"{step}, about {5 * math.ceil(seconds_left / 5)} s left"


def answer(advice: Advice) -> Iterator[RenderableType]:
    """The summary of the advice, which fits on a screen of 80 by 24."""
    yield Text(_headline(advice), "bold")
    if warning := _warning(advice):
        yield Text(printable(warning), "warning")
    if advice.ranges:
        yield Text(_calibration(advice), "warning")
    yield from (Text(printable(note), "warning") for note in advice.notes)
    yield Text(_causes(advice))
    yield from (SectionHeading("Gain against size"), _curve(advice), Text(_basis(advice), "muted"))


def details(advice: Advice) -> Iterator[RenderableType]:
    """The details of the advice: operators, ranges and settings. Each part ends with an empty line."""
    yield from (SectionHeading("Output SNR when only this operator is rounded"), _operators(advice), Text())
    if advice.ranges:
        yield SectionHeading("New ranges")
        yield from map(_range, advice.ranges[:_LISTED_RANGES])
        yield from (*_more(len(advice.ranges) - _LISTED_RANGES), Text())
    for quantizer, setting in advice.settings.items() if advice.keep_float else ():
        yield from (SectionHeading(f"For {quantizer}"), Text(printable(setting, lines=True), "accent"), Text())


def _headline(advice: Advice) -> str:
    before, after = advice.curve[0], advice.point
    if not advice.advised:
        return f"Keep nothing in float: {'it passes as it is' if _passes(before) else 'no change gains 1 dB'}."
    if after.is_all_float:
        what = "Nothing short of float passes. Keep all of it in float" if _passes(after) else "Keep all of it in float"
    else:
        what = _mends(after)
    gain = f"{decibels(before.snr_db)} to {decibels(after.snr_db)}"
    if before.score is not None and after.score is not None:
        gain = f"{advice.score_name} {share(before.score)} to {share(after.score)}"
    more = after.size_bytes - before.size_bytes
    size = f"for {decimal(more)} more" if more > before.size_bytes / 100 else "in the same size"
    return f"{what}: {gain}, {size}.{' That passes.' * (_passes(after) and not after.is_all_float)}"


def _mends(point: AdvicePoint) -> str:
    rest, wider = point.kept - point.float_weights, "16 bits" if point.in_16_bits else "float"
    parts = [f"fit {count(point.new_ranges, 'new range')}"] * bool(point.new_ranges)
    parts += [f"keep {count(point.float_weights, 'operator')} in float"] * bool(point.float_weights)
    if rest:
        whom = f"{rest} more" if point.float_weights else count(rest, "operator")
        parts.append(f"give {whom} activations in {wider}")
    *first, last = parts or ["keep nothing in float"]
    text = f"{', '.join(first)}, and {last}" if first else last
    return text[0].upper() + text[1:]


def _passes(point: AdvicePoint) -> bool:
    return point.verdict is Verdict.PASS


def _warning(advice: Advice) -> str:
    point = advice.point
    if point.verdict is None or _passes(point):
        return ""
    lead = (
        "No mix of precisions passes, not even all float. The best"
        if advice.curve[-1].is_all_float
        else "That is not enough. It"
    )
    return f"{lead} has the verdict {point.verdict}: {point.message.partition('. `paritop advise`')[0]}"


def _calibration(advice: Advice) -> str:
    clipping = sum(each.clips for each in advice.ranges)
    wide = len(advice.ranges) - clipping
    faults = [f"{count(clipping, 'range')} {'cuts' if clipping == 1 else 'cut'} off your data"] * bool(clipping)
    faults += [f"{count(wide, 'range')} {'is' if wide == 1 else 'are'} far too wide"] * bool(wide)
    return (
        f"Calibrate again, on data like this: {' and '.join(faults)}. The new ones were fitted on "
        f"{advice.fitted_on} of the {advice.samples} samples, and tested on others."
    )


def _causes(advice: Advice) -> str:
    weights, activations = advice.weights_snr_db, advice.activations_snr_db
    if math.inf in (weights, activations):
        what = "weights" if weights < activations else "activations"
        return f"Only the rounding of its {what} costs anything: it leaves {decibels(min(weights, activations))}."
    most = "The weights cost most" if weights < activations else "The activations cost most"
    lead = most if abs(weights - activations) >= _TWICE_DB else "Both cost alike"
    return f"{lead}: alone, the weights leave {decibels(weights)} and the activations {decibels(activations)}."


def _basis(advice: Advice) -> str:
    samples = count(advice.samples, "sample")
    judged = (
        f"Each verdict comes from running a real file, on {samples}"
        if advice.point.verdict
        else f"Measured on {samples}"
    )
    if advice.on_real_data:
        return f"{judged} of your data."
    return f"{judged} that were generated: give it --data for advice that holds."


def _curve(advice: Advice) -> Table:
    points = advice.curve
    columns = {
        "ranges": [str(each.new_ranges or "") for each in points],
        "16 bits": [str(each.in_16_bits or "") for each in points],
        "float": [str(each.kept - each.in_16_bits) for each in points],
        "weights": [str(each.float_weights or "") for each in points],
        "size": [decimal(each.size_bytes) for each in points],
        "time": [milliseconds(each.latency_ms) for each in points],
        "SNR": [decibels(each.snr_db) for each in points],
        "same": ["" if each.agreement is None else share(each.agreement) for each in points],
        "score": ["" if each.score is None else share(each.score) for each in points],
    }
    columns = {title: cells for title, cells in columns.items() if any(cells)}
    table = Table(box=None, header_style="muted", pad_edge=False, padding=(0, 1, 0, 0))
    for title in ("", *columns, ""):
        table.add_column(title, justify="right" if title else "left", no_wrap=bool(title))
    for at, (point, *cells) in enumerate(zip(points, *columns.values(), strict=True)):
        verdict = Text(point.verdict, point.verdict) if point.verdict else Text("estimate", "muted")
        is_advised = at == advice.advised
        table.add_row(Text("▸" * is_advised, "accent"), *cells, verdict, style="bold" * is_advised)
    return table


def _operators(advice: Advice) -> Table:
    def figure(snr_db: float) -> str:
        return "" if snr_db == math.inf else decibels(snr_db)

    table = Table(box=None, header_style="muted", pad_edge=False, padding=(0, 1, 0, 0))
    for title in ("weights", "activations"):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("mend", no_wrap=True)
    table.add_column("operator", overflow="fold")
    for each in sorted(advice.operators, key=lambda each: each.snr_db)[:_LISTED_OPERATORS]:
        name = Text.assemble(printable(each.name), (f" ({printable(each.type)})", "muted"))
        mend = _MENDS[each.mend] if each.mend else ""
        table.add_row(figure(each.weights_snr_db), figure(each.activations_snr_db), mend, name)
    for line in _more(len(advice.operators) - _LISTED_OPERATORS):
        table.add_row("", "", "", line)
    return table


def _range(change: RangeChange) -> Text:
    old, new = (f"{low:.3g} to {high:.3g}" for low, high in (change.calibrated, change.fitted))
    return Text.assemble(f"{new}, in place of {old}  ", (printable(change.tensor), "muted"))


def _more(number: int) -> list[Text]:
    return [Text(f"and {number} more, which --json lists", "muted")] * (number > 0)

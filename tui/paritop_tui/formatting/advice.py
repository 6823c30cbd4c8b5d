"""What to keep in float, for `paritop advise` and for the dashboard."""

import math
from collections.abc import Iterator

from rich.console import RenderableType
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from paritop.results import Advice, AdvicePoint, Verdict
from paritop_tui.formatting.blocks import SectionHeading
from paritop_tui.formatting.fit import bar
from paritop_tui.formatting.text import count, printable
from paritop_tui.formatting.units import decibels, share

_BAR = 14


def describe_advice(advice: Advice) -> Iterator[RenderableType]:
    before, after = advice.curve[0], next(each for each in advice.curve if each.kept == len(advice.keep_float))
    if not advice.keep_float:
        why = "it passes its task as it is" if before.passes else "no choice of operators gains 1 dB"
        yield Text(f"Keep nothing in float: {why}.", "bold")
    else:
        gain = f"{decibels(before.snr_db)} to {decibels(after.snr_db)}"
        more = decimal(after.size_bytes - before.size_bytes)
        yield Text(f"Keep {count(after.kept, 'operator')} in float: {gain}, for {more} more.", "bold")
    inputs = "of your data" if advice.on_real_data else "that were generated: give it --data for advice that holds"
    yield Text(f"Measured on {count(advice.samples, 'sample')} {inputs}.", "muted")
    if after.verdict is Verdict.INCONCLUSIVE:
        yield Text("These samples are too few to tell whether that is enough for its task.", "warning")
    elif after.verdict is Verdict.FAIL:
        yield Text(
            "That is not yet enough for its task. `paritop check` tells whether an operator is wrong.", "warning"
        )
    yield from (Text(), SectionHeading("Gain against size"), _curve(advice, after))
    if advice.keep_float:
        yield from (Text(), SectionHeading("What each one's rounding alone leaves at the outputs"), _operators(advice))
        for quantizer, setting in advice.settings.items():
            yield from (Text(), SectionHeading(f"For {quantizer}"), Text(printable(setting, lines=True), "accent"))


def _curve(advice: Advice, chosen: AdvicePoint) -> Table:
    has_task, has_score = (advice.curve[0].agreement is not None), (advice.curve[0].score is not None)
    table = Table(box=None, header_style="muted", pad_edge=False)
    for title in (
        "",
        "in float",
        "size",
        "SNR",
        "",
        *(["agreement"] if has_task else []),
        *(["score"] if has_score else []),
        "",
    ):
        table.add_column(title, justify="right" if title else "left", no_wrap=True)
    finite = [point.snr_db for point in advice.curve if math.isfinite(point.snr_db)] or [0.0]
    low, high = min(finite) - 1, max(finite)
    for point in advice.curve:
        verdict = point.verdict or ""
        table.add_row(
            Text("▸" if point is chosen else "", "accent"),
            str(point.kept),
            decimal(point.size_bytes),
            decibels(point.snr_db),
            bar((point.snr_db - low) / (high - low), _BAR, "accent"),
            *([share(point.agreement)] if has_task else []),
            *([share(point.score)] if has_score else []),
            Text(verdict, verdict),
            style="bold" if point is chosen else "",
        )
    return table


def _operators(advice: Advice) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(justify="right", no_wrap=True)
    table.add_column(overflow="fold")
    for each in advice.operators[: len(advice.keep_float)]:
        table.add_row(
            decibels(each.snr_db), Text.assemble(printable(each.name), (f" ({printable(each.type)})", "muted"))
        )
    return table

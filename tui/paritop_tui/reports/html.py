"""One HTML page with the plots and the layers. It has no script, and loads nothing."""

import asyncio
import math
from importlib.metadata import version
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from paritop import Engine, ParitopError, Report, Result, Verdict
from paritop.frontend import show_shape
from paritop.results import Reason
from paritop_tui.figures import charts, fetch
from paritop_tui.figures.summary import TensorFigures
from paritop_tui.formatting import tally, task, text, units
from paritop_tui.reports import diagnosis, svg
from paritop_tui.reports.summary import ReportSummary, worst_first

PLOTTED_RESULTS = 40
PLOTTED_OUTPUTS = 4
_FULL_BAR_DB = 140


class PlotSection(NamedTuple):
    title: str
    sample: str
    figures: TensorFigures | None
    problem: str = ""


async def render(engine: Engine, report: Report) -> str:
    results = worst_first(report)
    plotted = [result for result in results if result.outputs and result.samples]
    pictures = {result.cell: await _pictures(engine, result) for result in plotted[:PLOTTED_RESULTS]}
    for result in plotted[PLOTTED_RESULTS:]:
        pictures[result.cell] = [PlotSection("Plots", "", None, f"Only the {PLOTTED_RESULTS} worst results have them")]
    return await asyncio.to_thread(
        lambda: (
            _environment()
            .get_template("page.jinja")
            .render(
                folder=engine.folder.name,
                outcome=ReportSummary.of(report),
                results=results,
                unpaired=report.unpaired,
                pictures=pictures,
                version=version("paritop"),
            )
        )
    )


async def _pictures(engine: Engine, result: Result) -> list[PlotSection]:
    """The layer at fault and the worst outputs, on the sample that shows the most."""
    outputs, positions = fetch.FigureLoader(engine, result), fetch.worst_first(result)[:PLOTTED_OUTPUTS]
    subjects = [
        (f"Layer {layer.source}, at fault", fetch.FigureLoader(engine, result, layer.source), 0)
        for layer in result.layers
        if layer.at_fault
    ]
    subjects += [(f"Output {result.outputs[position].source}", outputs, position) for position in positions]
    try:
        sample = await outputs.telling_sample(positions[0])
    except ParitopError as problem:
        return [PlotSection("Plots", "", None, problem.message)]
    pictures = []
    for title, source, position in subjects:
        try:
            pictures.append(
                PlotSection(title, fetch.sample_name(result, sample), await source.figures(sample, position))
            )
        except ParitopError as problem:
            pictures.append(PlotSection(title, "", None, problem.message))
    return pictures


def _error_share(snr_db: float | None) -> int:
    """The length of a layer's bar in percent: longer is worse."""
    if snr_db is None:
        return 0
    return 100 if math.isnan(snr_db) else round(100 * min(max(1 - snr_db / _FULL_BAR_DB, 0), 1))


def _environment() -> jinja2.Environment:
    def shown(value: object) -> object:
        return text.printable(value, lines=True) if isinstance(value, str) and not isinstance(value, Markup) else value

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        charts=charts, svg=svg, units=units, diagnosis=diagnosis, verdict_word=tally.verdict_word
    )
    environment.globals.update(Reason=Reason, Verdict=Verdict, worst_changes=task.worst_first)
    environment.filters.update(
        db=units.decibels,
        number=lambda value, digits=3: "n/a" if value is None else charts.number(value, digits),
        shape=show_shape,
        name=lambda name: text.printable(text.model_name(name)),
        error_share=_error_share,
    )
    return environment

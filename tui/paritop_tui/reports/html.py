"""One HTML page for a colleague, who has neither the models nor the data. It has no script, and loads nothing."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from importlib.metadata import version
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from paritop import Cell, Engine, ParitopError, Report, Result, Verdict
from paritop.frontend import show_shape
from paritop.results import Layer, Reason
from paritop_tui.figures import charts, fetch, overlay, places
from paritop_tui.figures.summary import TensorFigures
from paritop_tui.formatting import fit, language, tally, task, text, units, written
from paritop_tui.formatting.lead import lead_sentence
from paritop_tui.formatting.task import TaskRow
from paritop_tui.formatting.unbeaten import candidates
from paritop_tui.reports import diagnosis, svg
from paritop_tui.reports.sources import by_source
from paritop_tui.reports.summary import ReportSummary, worst_first
from paritop_tui.reports.thumbnails import thumbnails_of

DETAILED_RESULTS = 40
"""How many results get plots and long tables, which bounds the size of the page."""
PLOTTED_OUTPUTS = 4
LISTED_LAYERS = 400
_OPEN_RESULTS = 8
"""With more results than this, those that pass are folded."""
_FULL_BAR_DB = 140
_WORDED = (TaskRow.LEFT_OUT, TaskRow.ANSWERS, TaskRow.DRIFT, TaskRow.CERTAINTY)
"""The task's rows that are given as sentences. The others have tables."""


class PlotSection(NamedTuple):
    title: str
    sample: str
    figures: TensorFigures | None
    problem: str = ""


async def render(engine: Engine, report: Report, commands: Mapping[Cell, str]) -> str:
    results = worst_first(report)
    detailed = [result for result in results if result.outputs and result.samples][:DETAILED_RESULTS]
    pictures = {result.cell: await _pictures(engine, result) for result in detailed}
    notes = {result.cell: await engine.history.note_on(result) for result in results if result.converted_hash}
    return await asyncio.to_thread(
        lambda: (
            _environment()
            .get_template("page.jinja")
            .render(
                folder=engine.folder.name,
                date=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
                outcome=ReportSummary.of(report),
                sources=by_source(results),
                anchors={result.cell: f"r{number}" for number, result in enumerate(results, 1)},
                opens_passes=len(results) <= _OPEN_RESULTS,
                unpaired=report.unpaired,
                explanations={
                    each.cell: list(diagnosis.explanation(each, commands.get(each.cell, ""), _WORDED))
                    for each in results
                },
                notes=notes,
                pictures=pictures,
                thumbnails=thumbnails_of(detailed),
                quotes_data=any(not each.generated_inputs for each in results if each.samples),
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
    if language.is_stepped(result) and result.task and candidates([result]):
        return []  # It has KL by position already, and a second run of both models would add nothing.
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


def _listed_layers(layers: Sequence[Layer]) -> list[Layer]:
    """The layers to list, in order. Of too many: the one at fault, the pinned ones and those that add most error."""

    def rank(position: int) -> tuple[bool, float]:
        layer = layers[position]
        return not (layer.at_fault or layer.pinned), -_error_share(layer.own_snr_db or layer.snr_db)

    return [layers[position] for position in sorted(sorted(range(len(layers)), key=rank)[:LISTED_LAYERS])]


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
    environment.globals.update(
        lead_sentence=lead_sentence,
        Reason=Reason,
        Verdict=Verdict,
        task=task,
        language=language,
        written=written,
        places=places,
        colour_of=overlay.colour_of,
        DETAILED_RESULTS=DETAILED_RESULTS,
    )
    environment.filters.update(
        db=units.decibels,
        number=lambda value, digits=3: "n/a" if value is None else charts.number(value, digits),
        shape=show_shape,
        name=lambda name: text.printable(text.model_name(name)),
        error_share=_error_share,
        listed_layers=_listed_layers,
        shorten=fit.shorten,
        share=units.share,
        count=text.count,
    )
    return environment

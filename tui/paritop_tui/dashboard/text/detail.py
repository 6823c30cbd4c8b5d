"""The contents of the detail panel."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from paritop.events import Pending, Stage
from paritop.results import Cell, InputMatch, OutputResult, Result, Unpaired, Verdict
from paritop_tui.dashboard.state.cell_state import CellState
from paritop_tui.dashboard.state.comparison import RunComparison
from paritop_tui.dashboard.text.cell import SYMBOLS, badge, progress_bar
from paritop_tui.dashboard.text.changes import describe_changes, when
from paritop_tui.dashboard.text.drift import drift_line
from paritop_tui.dashboard.text.metrics import metric_lines, worst_element
from paritop_tui.formatting import numbers
from paritop_tui.formatting.blocks import LABEL_WIDTH, SectionHeading, beside, facts
from paritop_tui.formatting.faults import describe_fault, has_fault
from paritop_tui.formatting.fit import spread
from paritop_tui.formatting.tally import WORST_FIRST, untested, verdict_word
from paritop_tui.formatting.task import task_rows, what_was_fed
from paritop_tui.formatting.text import count, model_name, printable
from paritop_tui.formatting.units import latency, size, stage_text

LIVE_LINES = 6
_WAITING = {
    Stage.PAUSED: "press p to resume, or r to check it now",
    Stage.PROBING: "Trying the inputs at which the two graphs say that they may part.",
    Stage.TESTING: "The outputs alone cannot tell a fault from rounding.",
}


def describe_unpaired(model: Unpaired) -> Iterator[RenderableType]:
    yield Text.assemble((" not checked ", "tint.skipped"), " ", printable(model.reason))
    yield Text()
    yield facts(model=model.path)


def describe_cell(
    cell: Cell,
    state: CellState,
    printed: Sequence[str],
    comparison: RunComparison | None,
    chain: str,
    width: int,
    *,
    airy: bool,
) -> Iterator[RenderableType]:
    """The answer first, then the evidence: a small panel shows only the top. `printed` is from its converter."""
    result, final = state.result, state.current is not None
    if state.pending is not None:
        yield _progress(state.pending)
        if state.converting:
            for line in printed[-LIVE_LINES:]:
                yield Text.assemble(("│ ", "faint"), printable(line), no_wrap=True, overflow="ellipsis")
        if result is not None:
            age = f"old, from {when(state.saves[-1])}" if state.old and state.saves else state.age
            yield Text(f"{age}: {verdict_word(result)}, {printable(result.message)}", "stale")
        if state.pending.partial is not None:
            result = state.pending.partial
    elif result is not None:
        yield beside(badge(result), Text(printable(result.message), "bold"))
        yield from (Text(f"* not tested: {printable(each)}", "warning") for each in untested(result))
        if state.inspecting and not result.passed:
            yield facts(at_fault=Text(f"{state.step or 'inspecting the layers'}…", "pending"))
        fault = [*describe_fault(result, airy=airy), facts(chain=chain)]
        yield from (*fault, *_task(result)) if result.first_divergence else (*_task(result), *fault)
        if result.failing_input:
            yield facts(input=result.failing_input.description)
        if has_fault(result) and state.reference:
            yield SectionHeading("Change")
        yield from describe_changes(state, comparison)

    if result is not None:
        age = "" if final else f" ({state.age})" if state.pending and result is state.result else " so far"
        yield from _task(result) if not final else ()
        yield from _evidence(result, width, age)
    yield SectionHeading("Run")
    yield _run_facts(cell, result)
    if printed and not state.converting:
        yield SectionHeading("Converter output")
        yield Text("\n".join(map(printable, printed)), "muted", overflow="fold")


def _task(result: Result) -> Iterator[RenderableType]:
    yield facts(fed=what_was_fed(result) if result.data else "")
    yield from (facts(**{label: sentence}) for label, sentence in task_rows(result))
    if result.task and result.task.changed:
        yield facts(
            **{"": Text("x browses them" + (" · A says what to keep in float" if not result.passed else ""), "muted")}
        )


def _evidence(result: Result, width: int, age: str) -> Iterator[RenderableType]:
    if result.detail.strip():
        yield SectionHeading(f"Full error{age}")
        yield Text(printable(result.detail.strip(), lines=True), "stale" if age else "", overflow="fold")
    if result.outputs:
        yield SectionHeading(f"Outputs{age}")
    for index, output in enumerate(sorted(result.outputs, key=lambda output: WORST_FIRST.index(output.verdict))):
        if index:
            yield Text()
        yield from _output(output, result, width, final=not age)
    if result.notes:
        yield SectionHeading(f"Notes{age}")
        yield from (beside(Text("•", "accent"), Text(printable(note))) for note in result.notes)
    if result.inputs:
        yield SectionHeading("Inputs")
    for match in result.inputs:
        yield _names(match)
        yield facts(matched=match.match, values=match.values)


def _progress(pending: Pending) -> Text:
    line = Text.assemble((f" {stage_text(pending.stage, pending.percent)} ", "tint.pending"), " ")
    if pending.total:
        return line + progress_bar(pending, 16) + f" {pending.done} of {count(pending.total, 'sample')}"
    return line + _WAITING.get(pending.stage, "")


def _output(output: OutputResult, result: Result, width: int, *, final: bool) -> Iterator[RenderableType]:
    verdict = f"{SYMBOLS[output.verdict]} {output.verdict} " if final else ""
    outcome = Text(f" {verdict}{printable(output.headline)}", output.verdict.value if final else "stale")
    names = _names(output)
    if names.cell_len + outcome.cell_len <= width:
        yield spread(names, outcome, width)
    else:
        yield names + " " + outcome
    if output.metrics is not None:
        yield from metric_lines(output.metrics, width, LABEL_WIDTH, "" if final else "stale")
    said_above = output.message in result.message
    yield facts(
        problem=output.message if final and output.verdict is not Verdict.PASS and not said_above else "",
        by_sample=_drift(output, width),
        worst=worst_element(output.metrics, result.sample_name),
        tolerance=output.tolerance.description if output.tolerance else "",
        matched=output.match,
    )


def _drift(output: OutputResult, width: int) -> Text:
    line = Text(drift_line(output.snr_by_sample, width - LABEL_WIDTH))
    line.highlight_regex("[▁-█]+", "accent")
    return line


def _names(match: InputMatch | OutputResult) -> Text:
    partner = printable(match.converted) if match.converted is not None else "nothing"
    shape = numbers.shape(match.shape)
    return Text.assemble((printable(match.source), "bold"), (" → ", "muted"), partner, (f"  {shape}", "muted"))


def _run_facts(cell: Cell, result: Result | None) -> Table:
    target, samples = cell.target, ""
    if result is not None:
        runtime = " ".join(filter(None, (result.runtime, result.runtime_version)))
        target = ", ".join(filter(None, (target, runtime, result.precision)))
        if result.samples:
            probes = f" and {count(result.probes, 'probe')}" if result.probes > 0 else ""
            samples = f"{result.samples}{probes} from seed {result.seed}"
            samples += f", in {result.seconds:.2f} s" if result.seconds > 0 else ""
    source, converted = map(model_name, cell.pair)
    if source == converted:  # either it could not be read and has no source, or it is checked against itself
        source = "the same file, on the reference target" if samples else ""
    costs = {"size": size(result), "latency": latency(result)} if result is not None else {}
    return facts(source=source, model=converted, target=target, samples=samples, **costs)

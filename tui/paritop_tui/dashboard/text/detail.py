"""The contents of the detail panel."""

import re
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.styled import Styled
from rich.table import Table
from rich.text import Text

from paritop.events import Pending, Stage
from paritop.results import Cell, Finding, FindingKind, InputMatch, OutputResult, Result, TaskResult, Unpaired, Verdict
from paritop_tui.dashboard.state.cell_state import CellState
from paritop_tui.dashboard.state.comparison import RunComparison
from paritop_tui.dashboard.text.cell import CANCELLED, SYMBOLS, badge, progress_bar
from paritop_tui.dashboard.text.changes import describe_changes, when
from paritop_tui.dashboard.text.classes import class_table
from paritop_tui.dashboard.text.drift import drift_line
from paritop_tui.dashboard.text.kl_plot import kl_plot
from paritop_tui.dashboard.text.metrics import NOT_OF_LOGITS, metric_lines, ranks_classes, worst_element
from paritop_tui.dashboard.text.next_step import next_step
from paritop_tui.formatting import numbers
from paritop_tui.formatting.blocks import LABEL_WIDTH, SectionHeading, beside, facts
from paritop_tui.formatting.faults import doubt_about, is_cost, place_of
from paritop_tui.formatting.fit import pad, spread
from paritop_tui.formatting.gpu import adapter, fp16_remark, share_taken
from paritop_tui.formatting.language import figure_rows, holds_logits, is_stepped, own_inputs, qualities_of
from paritop_tui.formatting.lead import cause_of, lead_sentence, what_was_measured, without_repeats
from paritop_tui.formatting.tally import WORST_FIRST, untested, verdict_word
from paritop_tui.formatting.task import TaskRow, data_used, scores_of, task_rows, what_was_fed, worst_first
from paritop_tui.formatting.text import count, model_name, printable
from paritop_tui.formatting.units import decibels, latency_title, latency_with_spread, share, size, stage_text
from paritop_tui.formatting.written import from_the_difference

LIVE_LINES = 6
_PLOT_LINES = 4
_GAP = "   "
_TALLER = ", taller is better"
_FIGURE = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?|\bexact\b")
_WAITING = {
    Stage.PAUSED: "press p to resume, or r to check it now",
    Stage.PROBING: "Trying probes: edge cases that are chosen from the two graphs.",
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
    result, said = state.result, ""
    if result is not None and state.current is not None:
        said = what_was_measured(result)
        yield from _verdict(result, state, said, airy=airy)
        fault = [*_fault(result, airy=airy), facts(chain=chain)]
        answer = list(_task(result, said, width))
        yield from (*fault, *answer) if cause_of(result) or result.first_divergence else (*answer, *fault)
        yield facts(ran_on=adapter(result), it_took=share_taken(result), in_fp16=Text(fp16_remark(result), "warning"))
        if changes := list(describe_changes(state, comparison)):
            yield SectionHeading("Change")
            yield from changes
        yield from _evidence(result, width, "", said)
    else:
        yield from _unsettled(state, printed)
        is_partial = state.pending is not None and state.pending.partial is not None
        result = state.pending.partial if state.pending and is_partial else result
        if result is not None:
            age = " so far" if is_partial else f" ({state.age})"
            if result.data or qualities_of([result]):
                yield SectionHeading(f"Task{age}")
                answer = [facts(**dict(figure_rows(result))), *_task(result, said, width)]
                yield from (Styled(each, "stale") for each in answer)
            yield from _evidence(result, width, age, said)
    yield SectionHeading("Run")
    yield _run_facts(cell, result)
    if printed and not state.converting:
        yield SectionHeading("Converter output")
        yield Text("\n".join(map(printable, printed)), "muted", overflow="fold")


def _unsettled(state: CellState, printed: Sequence[str]) -> Iterator[RenderableType]:
    """What the cell is waiting for, and its last verdict."""
    if state.cancelled:
        yield Text.assemble(
            (f" {CANCELLED} cancelled ", "tint.skipped"), " ", ("It is unproven until it runs again", "bold")
        )
        yield facts(next=Text.assemble(("r", "key"), " runs it, and so does a save"))
    elif state.pending:
        yield _progress(state.pending)
    for line in printed[-LIVE_LINES:] if state.converting else ():
        yield Text.assemble(("│ ", "faint"), printable(line), no_wrap=True, overflow="ellipsis")
    if (result := state.result) is not None:
        age = f"old, from {when(state.saves[-1])}" if state.old and state.saves else state.age
        yield Text(f"{age}: {verdict_word(result)}. {lead_sentence(result)}", "stale")


def _verdict(result: Result, state: CellState, message: str, *, airy: bool) -> Iterator[RenderableType]:
    lead = lead_sentence(result)
    yield beside(badge(result), Text(lead, "bold"))
    if state.inspecting and not result.passed:
        yield facts(next=Text(f"{state.step or 'inspecting the layers'}…", "pending"))
    else:
        yield facts(next=next_step(result))
    if found := result.first_divergence:
        name, more = place_of(found)
        operator = Text.assemble((name, "fail"), more)
        operator.stylize("bold")
        operator.append(doubt_about(found), "muted")
        yield facts(at_fault=operator + Text(f"\n    {printable(found.code)}" if found.code else "", "accent"))
    cause = cause_of(result)
    if cause:
        yield facts(evidence=_evidence_for(cause, airy=airy))
    is_repeat = message == lead or (cause and message == printable(f"{cause.message}. {cause.fix}"))
    measured, figures = facts(measured="" if is_repeat else message), facts(**dict(figure_rows(result)))
    yield from (figures, measured) if result.passed else (measured, figures)
    yield from (Text(f"* not tested: {printable(each)}", "warning") for each in untested(result))


def _fault(result: Result, *, airy: bool) -> Iterator[RenderableType]:
    """What the layers showed, beyond the cause that the detail leads with."""
    for finding in (each for each in result.findings if each is not cause_of(result)):
        evidence = _evidence_for(finding, airy=airy)
        if finding.kind == FindingKind.ACCUMULATES:  # Its message and its fix are the lead and the next step.
            yield facts(cost=evidence)
        else:
            label = "cost" if is_cost(finding) else "cause"
            yield facts(**{label: finding.message}, fix=finding.fix, evidence=evidence)
    if found := result.first_divergence:
        yield facts(seen_at=f"{found.source} → {found.converted}")
    if result.failing_input:
        yield facts(input=result.failing_input.description)


def _evidence_for(finding: Finding, *, airy: bool) -> Text:
    return Text(("\n" if airy else "; ").join(map(printable, finding.evidence.split("; "))), "muted")


def _task(result: Result, said: str, width: int) -> Iterator[RenderableType]:
    """What the task makes of it. The changed samples come early, so that a small screen has them."""

    def rows(*kinds: TaskRow) -> Iterator[RenderableType]:
        return (facts(**{label: line}) for label, line in task_rows(result, kinds, said=said))

    yield facts(score=_scores(result.task, said, width - LABEL_WIDTH) if result.task else "")
    yield from rows(TaskRow.LEFT_OUT)
    yield facts(assumes=Text("\n".join(map(printable, result.assumptions))))
    yield from _changed(result, width - LABEL_WIDTH)
    if result.task and (plot := kl_plot(result.task.kl_by_position, width - LABEL_WIDTH, _PLOT_LINES)):
        yield facts(mean_KL=Text("\n").join(plot))
    yield from rows(TaskRow.DRIFT, TaskRow.ANSWERS)
    if (task := result.task) and task.classes:
        yield facts(classes=class_table(task))
    else:
        yield from rows(TaskRow.CLASSES)
    yield from rows(TaskRow.CERTAINTY)
    yield facts(fed=f"{data_used(result)}: {result.data.preprocessing}" if result.data else "")
    yield facts(fed=what_was_fed(result) if is_stepped(result) and not result.data else "")


def _changed(result: Result, width: int) -> Iterator[RenderableType]:
    """The worst changed samples, whose dialog has the rest. Two texts need a line each."""
    changes = worst_first(result.task) if result.task else []
    if changes and (written := changes[0].written):
        source, converted = (pad(each, width) for each in from_the_difference(written))
        worst = changes[0].sample + f", the worst of {len(changes)}" * (len(changes) > 1)
        yield facts(changed=worst, source=source, conversion=converted)
    else:
        yield from (facts(**{label: pad(Text(line), width)}) for label, line in task_rows(result, [TaskRow.CHANGED]))


def _scores(task: TaskResult, said: str, width: int) -> Text:
    """The source's and then the conversion's, as many on a line as fit."""
    lines: list[Text] = []
    for score in scores_of(task):
        if not _is_in(figures := f"{share(score.source)} → {share(score.converted)}", said):
            text = Text.assemble((printable(score.name), "muted"), " ", figures)
            if lines and lines[-1].cell_len + len(_GAP) + text.cell_len <= width:
                text = lines.pop() + _GAP + text
            lines.append(text)
    return Text("\n").join(lines)


def _evidence(result: Result, width: int, age: str, said: str) -> Iterator[RenderableType]:
    if result.detail.strip():
        yield SectionHeading(f"Full error{age}")
        yield Text(printable(result.detail.strip(), lines=True), "stale" if age else "", overflow="fold")
    if result.outputs:
        yield SectionHeading(f"Outputs{age}")
    for index, output in enumerate(sorted(result.outputs, key=lambda output: WORST_FIRST.index(output.verdict))):
        if index:
            yield Text()
        yield from _output(output, result, width, said, final=not age)
    if result.notes:
        yield SectionHeading(f"Notes{age}")
        yield from (beside(Text("•", "accent"), Text(printable(note))) for note in result.notes)
    if inputs := own_inputs(result):
        yield SectionHeading("Inputs")
    for match in inputs:
        yield _names(match)
        is_said = result.data and match.values == result.data.preprocessing
        yield facts(matched=match.match, values="" if is_said else match.values)


def _progress(pending: Pending) -> Text:
    line = Text.assemble((f" {stage_text(pending.stage, pending.percent)} ", "tint.pending"), " ")
    if pending.total:
        return line + progress_bar(pending, 16) + f" {pending.done} of {count(pending.total, 'sample')}"
    return line + _WAITING.get(pending.stage, "")


def _output(output: OutputResult, result: Result, width: int, said: str, *, final: bool) -> Iterator[RenderableType]:
    """One output's verdict and metrics, without the figures that are in `said` or in the task's rows."""
    by_task = bool(result.task and output.tolerance and output.tolerance.rule == "task")
    speaks = without_repeats(output.message, result) in said
    problem = "" if not final or output.verdict is Verdict.PASS or by_task or speaks else output.message
    said = said if speaks else problem
    headline = "" if by_task or _is_in(output.headline, said) else printable(output.headline)
    verdict = f"{SYMBOLS[output.verdict]} {output.verdict}" if final else ""
    outcome = Text(" " + " ".join(filter(None, (verdict, headline))), output.verdict.value if final else "stale")
    names = _names(output)
    yield spread(names, outcome, width) if names.cell_len + outcome.cell_len <= width else names + " " + outcome
    said += f" {headline}"
    of_logits = holds_logits(result, output)
    if metrics := output.metrics:
        without = ["SNR"] * _is_in(decibels(metrics.snr_db), said)
        without += ["top-1"] * (result.task is not None) + ["top-5"] * (not ranks_classes(result))
        without += NOT_OF_LOGITS * of_logits
        yield from metric_lines(metrics, width, LABEL_WIDTH, "" if final else "stale", without)
    tolerance = output.tolerance.description if output.tolerance and (of_logits or not by_task) else ""
    yield facts(
        problem=problem,
        by_sample="" if of_logits else _drift(output, width),
        worst="" if of_logits else worst_element(metrics, result.sample_name),
        tolerance="" if _is_in(tolerance, said) else tolerance,
        matched="" if is_stepped(result) else output.match,
    )


def _is_in(text: str, said: str) -> bool:
    """Whether it has figures, and all of them have been given."""
    figures = set(_FIGURE.findall(text))
    return bool(figures) and figures <= set(_FIGURE.findall(said))


def _drift(output: OutputResult, width: int) -> Text:
    line = Text(drift_line(output.snr_by_sample, width - LABEL_WIDTH - len(_TALLER)))
    line.highlight_regex("[▁-█]+", "accent")
    return line + Text(_TALLER, "muted") if line else line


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
    costs = {"size": size(result), latency_title([result]): _timing(result)} if result is not None else {}
    return facts(source=source, model=converted, target=target, samples=samples, **costs)


def _timing(result: Result) -> str:
    if result.acceleration and result.acceleration.is_software:
        return "not timed, since the adapter is software"
    return latency_with_spread(result) + f", over {result.timed_runs} warm runs" * (result.timed_runs > 1)

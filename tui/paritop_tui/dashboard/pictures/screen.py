"""The screen: which tensor and sample are shown, and the keys."""

from functools import partial
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Footer, Static

from paritop import Engine, ParitopError, Result
from paritop_tui.dashboard.pictures import graphs, heat_map, tables
from paritop_tui.dashboard.pictures.canvas import Painter
from paritop_tui.dashboard.pictures.plot_widget import PlotWidget
from paritop_tui.dashboard.state.cell_state import CellState
from paritop_tui.figures import charts, fetch
from paritop_tui.figures.summary import TensorFigures
from paritop_tui.formatting.tally import verdict_word
from paritop_tui.formatting.text import printable

_ABSENT = {3: "There are no channels to tell apart.", 4: "There are no classes, and no two axes to draw a map over."}


class PicturesScreen(Screen[None]):
    """A result's outputs, or one of its layers. It opens on the worst output and sample."""

    AUTO_FOCUS = ""
    DEFAULT_CSS = """
    PicturesScreen {
        background: $background;

        .heading { height: 1; background: $panel; }
        .heading Static { width: 1fr; height: 1; padding: 0 1; text-wrap: nowrap; text-overflow: ellipsis; }
        .heading .place { width: auto; padding: 0 1 0 0; }
        Footer { padding: 0 1; }
        Footer.-compact FooterKey { margin-right: 2; }
        #problem { height: 1fr; padding: 0 4; content-align: center middle; text-align: center; color: $parity-muted; }
        .plots { height: 1fr; display: none; }
        PlotWidget.-words { text-wrap: wrap; text-align: center; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "sample(-1)", "Previous sample", show=False, tooltip="Show the previous sample"),
        Binding("right,l", "sample(1)", "Sample", key_display="←→", tooltip="Show the next sample"),
        Binding("up,k", "output(-1)", "Previous output", show=False, tooltip="Show the previous output"),
        Binding("down,j", "output(1)", "Output", key_display="↑↓", tooltip="Show the next output"),
        Binding("w", "worst", "Worst", tooltip="Show the sample with the largest error"),
        Binding("p", "part", "Part", tooltip="Plot a detector's boxes, its scores and the rest, each alone"),
        Binding("tab", "plot(1)", "Plot", tooltip="Go to the next plot, or press its number to zoom it"),
        Binding("shift+tab", "plot(-1)", "Previous plot", show=False, tooltip="Go to the previous plot"),
        *(Binding(str(number), f"zoom({number})", show=False) for number in range(1, 6)),
        Binding(
            "enter,z", "zoom", "Zoom", key_display="enter", tooltip="Give a plot the whole screen, or take it back"
        ),
        Binding("escape", "dismiss", "Close", tooltip="Close the pictures"),
    ]

    def __init__(self, engine: Engine, result: Result, layer: str | None = None) -> None:
        super().__init__()
        self.cell = result.cell
        self._engine, self._result, self._layer = engine, result, layer
        self._state: CellState | None = None
        self._source = fetch.FigureLoader(engine, result, layer)
        self._frames = [PlotWidget(number) for number in range(1, 6)]
        self._output = next(iter(fetch.worst_first(result)), 0)
        self._sample: int | None = None
        """None asks for the one with the largest error."""
        self._figures: TensorFigures | None = None
        self._part = 0
        """The part of the tensor that is shown, counted from 1. 0 is the whole tensor."""
        self._active, self._zoomed, self._loading = self._frames[0], False, False

    def compose(self) -> ComposeResult:
        with Horizontal(classes="heading"):
            yield Static(id="cell")
            yield Static(id="sample", classes="place")
        with Horizontal(classes="heading"):
            yield Static(id="facts")
            yield Static(id="output", classes="place")
        yield Static("Running the sample again…", id="problem")
        yield Horizontal(*self._frames[:3], classes="plots")
        yield Horizontal(*self._frames[3:], classes="plots")
        yield Footer(compact=True, show_command_palette=False)

    def on_mount(self) -> None:
        self._name_cell()
        self._load()

    def follow(self, state: CellState) -> None:
        """Draw each new result of the cell, on the same sample. In between, say that the verdict is stale."""
        if state is self._state or not self.is_mounted:
            return
        self._state, result = state, state.result
        if result is not None and state.pending is None and result is not self._result:
            before, self._result = self._result, result
            if result.outputs is not before.outputs or self._layer:  # an inspection leaves the outputs as they were
                self._source = fetch.FigureLoader(self._engine, result, self._layer)
                self._output = min(self._output, max(len(result.outputs) - 1, 0))
                self._sample = self._sample if (self._sample or 0) < fetch.sample_count(result) else None
                self._load()
        self._name_cell()

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        if isinstance(event.widget, PlotWidget):
            self._active = event.widget

    def on_click(self, event: events.Click) -> None:
        if event.chain == 2 and isinstance(event.widget, PlotWidget):
            self.action_zoom(event.widget.number)

    def action_sample(self, step: int) -> None:
        if fetch.sample_count(self._result) < 2:
            self._decline("There is no other sample.")
        elif self._sample is not None:
            self._sample = (self._sample + step) % fetch.sample_count(self._result)
            self._load()

    def action_output(self, step: int) -> None:
        if self._layer is not None:
            self._decline("This is one layer: close the pictures to choose another.")
        elif len(self._result.outputs) < 2:
            self._decline("There is no other output.")
        else:
            self._output = (self._output + step) % len(self._result.outputs)
            self._load()

    def action_worst(self) -> None:
        self._sample = None
        self._load()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "part" or bool(self._figures and self._figures.parts)

    def action_part(self) -> None:
        if self._figures:
            self._part = (self._part + 1) % (len(self._figures.parts) + 1)
            self._show(self._figures)

    def action_plot(self, step: int) -> None:
        if shown := [frame for frame in self._frames if frame.applies]:
            self._active = shown[(shown.index(self._active) + step) % len(shown)]
            self._arrange()
        else:
            self._decline("There are no plots.")

    def action_zoom(self, number: int = 0) -> None:
        frame = self._frames[number - 1] if number else self._active
        if frame.applies:
            self._zoomed, self._active = not (self._zoomed and frame is self._active), frame
            self._arrange()
        else:
            self._decline(_ABSENT[number] if self._frames[0].applies else "There are no plots.")

    def _load(self) -> None:
        self._place("…")
        if not self._loading:
            self._loading = True
            self.run_worker(self._follow(), group="pictures")

    async def _follow(self) -> None:
        """Fetch and show figures until they are those of the current selection.

        A run is never cancelled, which would cost its runner, so keys that are pressed meanwhile take effect after it.
        """
        while True:
            wanted, outcome = (self._source, self._sample, self._output), await self._fetch()
            if outcome is not None and wanted == (self._source, self._sample, self._output):
                break
        self._loading = False
        self._show(outcome)

    async def _fetch(self) -> TensorFigures | str | None:
        """The figures, or why there are none, or None once the sample has been chosen."""
        if not self._result.outputs:
            return f"Nothing was compared: {self._result.message}"
        try:
            if self._sample is not None:
                return await self._source.figures(self._sample, self._output if self._layer is None else 0)
            self._sample = await self._source.telling_sample(self._output)
        except ParitopError as problem:
            return problem.message
        return None

    def _show(self, outcome: TensorFigures | str) -> None:
        self._figures = whole = None if isinstance(outcome, str) else outcome
        figures = (whole, *whole.parts)[self._part] if whole and self._part <= len(whole.parts) else whole
        self.refresh_bindings()
        self._place(" ")
        self._say("problem", Content(printable(outcome) if isinstance(outcome, str) else ""))
        parts = [
            Content.assemble((" · ", "$parity-muted"), (phrase, "bold $parity-fail" if alarming else ""))
            for phrase, alarming in (charts.facts(figures) if figures else ())
        ]
        outputs = self._result.outputs
        name = Content(printable(self._layer or (outputs[self._output].source if outputs else "")))
        name = name.truncate(max(self.size.width // 3, 12), ellipsis=True).stylize("bold $accent")
        part = f" {figures.name}" if figures and figures is not whole else ""
        self._say("facts", Content.assemble(name, (part, "bold"), *parts))
        for frame, painter in zip(self._frames, painters(figures, whole), strict=True):
            frame.show(painter, figures)
        self._arrange()

    def _name_cell(self) -> None:
        result, state = self._result, self._state
        verdict = verdict_word(result), f"bold $parity-{result.verdict.value}"
        if state is not None and state.current is not result:
            verdict = f"stale {verdict[0]}", "italic $parity-muted"
        target = f" on {printable(result.cell.target)}", "$parity-muted"
        self._say("cell", Content.assemble(verdict, " ", (printable(result.converted), "bold"), target))

    def _place(self, busy: str) -> None:
        result = self._result
        sample = "" if self._sample is None else printable(fetch.sample_name(result, self._sample))
        sample += f" (0–{result.samples - 1})" * (self._sample is not None and self._sample < result.samples)
        self._say("sample", Content(f"{busy} {sample}"))
        output = f"output {self._output + 1} of {len(result.outputs)}" if len(result.outputs) > 1 else ""
        self._say("output", Content.styled(output if self._layer is None else "layer", "$parity-muted"))

    def _arrange(self) -> None:
        if not self._active.applies:
            self._active = self._frames[0]
        for frame in self._frames:
            frame.display = frame.applies and (frame is self._active or not self._zoomed)
        for row in self.query(".plots"):
            row.display = any(frame.display for frame in row.children)
        self.query_one("#problem").display = not self._active.applies
        self.set_focus(self._active if self._active.applies else None)

    def _say(self, place: str, content: Content) -> None:
        self.query_one(f"#{place}", Static).update(content)

    def _decline(self, why: str) -> None:
        self.app.clear_notifications()
        self.notify(why, severity="warning", timeout=4, markup=False)


def painters(figures: TensorFigures | None, whole: TensorFigures | None = None) -> list[Painter | None]:
    if figures is None:
        return [None] * 5
    if figures.positions:
        return [graphs.positions, graphs.scatter, None, graphs.histogram, tables.positions]
    fourth: Painter | None = tables.classes if figures.classes else heat_map.heat_map if figures.heat_map else None
    if whole and whole.parts:
        fourth = partial(tables.parts, whole)
    return [graphs.histogram, graphs.scatter, graphs.channels if figures.channels else None, fourth, tables.worst]
